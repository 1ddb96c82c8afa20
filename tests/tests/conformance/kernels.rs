//! Models, and users' own kernels in plans.

use anabranch::*;
use anabranch_tests::{difference_beyond, digits};

use crate::support::*;

on_every_device!(
    a_model_gives_the_same_outputs,
    own_kernels_are_planned_over_streams,
    a_failed_kernel_ends_only_that_run,
    wrong_declarations_are_refused,
);

fn a_model_gives_the_same_outputs(device: &Device) -> Result<()> {
    let (model, images, labels) = digits(1);
    let options = CompileOptions::new().inputs(&images);
    let expected = model.compile(&options.clone().device(Device::cpu()).streams(1))?.run(&images)?.clone();
    let mut executable = model.compile(&options.device(device.clone()).streams(3))?;
    let outputs = executable.run(&images)?;
    assert_eq!(outputs.get("digit").unwrap().values::<i64>()?, labels);
    assert_eq!(
        difference_beyond(1e-5, outputs.get("logits").unwrap(), expected.get("logits").unwrap()),
        None
    );
    Ok(())
}

fn options(device: &Device) -> CompileOptions {
    CompileOptions::new().device(device.clone()).streams(4)
}

/// Each of two kernels scales two columns of a matrix; then it is updated in place, and summed by rows.
fn own_kernels_are_planned_over_streams(device: &Device) -> Result<()> {
    let (mut graph, matrix) = (KernelGraphBuilder::new(), TensorType::new(DType::I32, [3, 4])?);
    let (x, t) = (graph.input("x", &matrix), graph.feature("t", &matrix));
    let scales = graph.constant("scales", &Tensor::new([2], vec![10, 100])?);
    let sums = graph.output("sums", &TensorType::new(DType::I32, [3])?);
    let is_odd = graph.output("is odd", &TensorType::new(DType::Bool, [3])?);
    for half in 0..2 {
        let columns = |matrix: Operand| matrix.rows(2 * half..2 * half + 2, 4, 3);
        graph.kernel(
            "scale",
            50_000,
            [columns(x), scales.range(half..half + 1)],
            [columns(t)],
            |[x, scale], [t]| {
                let scale = scale.values::<i32>()?[0];
                assert!(x.values::<i32>().is_err(), "the rows have gaps");
                let rows = t.rows::<i32>()?.zip(x.rows::<i32>()?);
                rows.for_each(|(t, x)| t.iter_mut().zip(x).for_each(|(t, x)| *t = x * scale));
                Ok(())
            },
        );
    }
    graph.kernel("bump", 10, [], [t.range(0..1)], |[], [t]| {
        t.values::<i32>()?[0] += 1;
        Ok(())
    });
    graph.kernel("sum", 10, [t.rows(0..4, 4, 3)], [sums, is_odd], |[t], [sums, is_odd]| {
        for ((row, sum), is_odd) in t.rows::<i32>()?.zip(sums.values::<i32>()?).zip(is_odd.values()?) {
            *sum = row.iter().sum();
            *is_odd = *sum % 2 == 1;
        }
        Ok(())
    });
    let mut executable = graph.compile(&options(device))?;
    assert_eq!((executable.plan().streams(), executable.plan().waits()), (2, 1));
    for _ in 0..3 {
        let outputs = executable.run(&[("x", Tensor::from_fn([3, 4], |at| at as i32)?)].into())?;
        assert_eq!(outputs.get("sums").unwrap().values::<i32>()?, [511, 1390, 2270]);
        assert_eq!(outputs.get("is odd").unwrap().values::<bool>()?, [true, false, false]);
    }
    Ok(())
}

fn a_failed_kernel_ends_only_that_run(device: &Device) -> Result<()> {
    let mut graph = KernelGraphBuilder::new();
    let (x, t, y) =
        (graph.input("x", &int_type()), graph.feature("t", &int_type()), graph.output("y", &int_type()));
    for (stream, source, target) in [(1, x, t), (0, t, y)] {
        graph.pin(Some(stream));
        graph.kernel("decrement", 10, [source], [target], |[source], [target]| {
            target.values::<i32>()?[0] = u32::try_from(source.values::<i32>()?[0] - 1)? as i32;
            Ok(())
        });
    }
    let (mut executable, mut y) = (graph.compile(&CompileOptions::new().device(device.clone()))?, [0]);
    let mut run = |x: i32| executable.run_into(&[(&[x]).into()], &mut [(&mut y).into()]).map(|()| y[0]);
    assert_fails(run(0), ErrorKind::Kernel, "kernel \"decrement\": out of range");
    assert_fails(run(1), ErrorKind::Kernel, "kernel \"decrement#2\"");
    assert_eq!(run(5)?, 3);
    Ok(())
}

fn wrong_declarations_are_refused(device: &Device) -> Result<()> {
    let ty = TensorType::new(DType::F32, [8])?;
    let foreign = KernelGraphBuilder::new().input("x", &ty);
    let compile = |choose: &dyn Fn([Operand; 3]) -> [Operand; 2]| {
        let mut graph = KernelGraphBuilder::new();
        let [read, write] = choose([graph.input("x", &ty), graph.feature("t", &ty), graph.output("y", &ty)]);
        graph.kernel("k", 1, [read], [write], |[_], [_]| Ok(()));
        graph.compile(&options(device))
    };
    assert_fails(compile(&|[x, _, y]| [y, x]), ErrorKind::Invalid, "read-only");
    assert_fails(compile(&|[x, _, y]| [x.range(4..9), y]), ErrorKind::Invalid, "which has only 32");
    assert_fails(
        compile(&|[x, _, y]| [x, y.rows(0..1, usize::MAX, 9)]),
        ErrorKind::Invalid,
        "which has only 32",
    );
    assert_fails(compile(&|[x, _, y]| [x, y.rows(0..3, 2, 2)]), ErrorKind::Invalid, "only 2 apart");
    assert_fails(compile(&|[_, _, y]| [y.range(0..5), y.range(4..8)]), ErrorKind::Invalid, "lists twice");
    assert_fails(compile(&|[_, _, y]| [foreign, y]), ErrorKind::Invalid, "another graph");
    assert_fails(compile(&|[_, t, y]| [t, y]), ErrorKind::UnsafePlan, "which no earlier kernel writes");
    compile(&|[_, _, y]| [y.range(0..4), y.range(4..8)]).map(drop)
}
