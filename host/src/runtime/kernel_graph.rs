//! Plans and loads users' own kernels.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};

use anabranch_core::{Access, KernelRole, StreamId, StreamSet};

use super::compile::Setup;
use super::{CompileOptions, Executable, Operand};
use crate::compile::PlanKind;
use crate::device::{CudaKernel, OfflineModel, raw_closure};
use crate::error::{BoxedError, Error, Result, invalid};
use crate::lower::{BufferSource, Closure, LoweredKernel, LoweredProgram, Operands, Port};
use crate::targets::Lowered;
use crate::tensor::{ALIGNMENT, Tensor, TensorType, Tensors, View, ViewMut, lend};

/// A wait between threads, in nanoseconds.
const WAIT_COST: u64 = 500;

/// Makes an [`Executable`] of one's own kernels. They mean what they would in the order added; the planner
/// spreads them over streams, and packs the features into one arena. Mistakes are reported by
/// [`compile`](Self::compile).
///
/// ```
/// use anabranch::{CompileOptions, DType, KernelGraphBuilder, TensorType};
///
/// let (mut graph, ty) = (KernelGraphBuilder::new(), TensorType::new(DType::F32, [4])?);
/// let (x, y) = (graph.input("x", &ty), graph.output("y", &ty));
/// for half in [0..2, 2..4] {
///     graph.kernel("square", 10_000, [x.range(half.clone())], [y.range(half)], |[x], [y]| {
///         y.values::<f32>()?.iter_mut().zip(x.values::<f32>()?).for_each(|(y, x)| *y = x * x);
///         Ok(())
///     });
/// }
/// let (mut executable, mut squares) = (graph.compile(&CompileOptions::new().streams(2))?, [0f32; 4]);
/// executable.run_into(&[(&[1f32, 2., 3., 4.]).into()], &mut [(&mut squares).into()])?;
/// assert_eq!((squares, executable.plan().streams()), ([1., 4., 9., 16.], 2));
/// # Ok::<(), anabranch::Error>(())
/// ```
pub struct KernelGraphBuilder {
    /// Tells its operands from another builder's.
    number: u64,
    program: Lowered,
    buffer_names: HashSet<String>,
    /// What the parameters start as.
    state: Tensors,
    streams: StreamSet,
    mistake: Option<Error>,
}

impl Default for KernelGraphBuilder {
    fn default() -> Self {
        Self::new()
    }
}

impl KernelGraphBuilder {
    /// No buffers and no kernels.
    pub fn new() -> Self {
        static BUILDERS: AtomicU64 = AtomicU64::new(0);
        Self {
            number: BUILDERS.fetch_add(1, Ordering::Relaxed),
            program: LoweredProgram {
                is_handwritten: true,
                ..LoweredProgram::new(ALIGNMENT as u64, WAIT_COST)
            },
            buffer_names: HashSet::new(),
            state: Tensors::new(),
            streams: StreamSet::ALL,
            mistake: None,
        }
    }

    /// Adds an input, which kernels may only read.
    pub fn input(&mut self, name: &str, ty: &TensorType) -> Operand {
        let operand = self.buffer(name, ty, BufferSource::Input);
        self.program.inputs.push(Port::new(name, ty, operand.buffer));
        operand
    }

    /// Adds an output.
    pub fn output(&mut self, name: &str, ty: &TensorType) -> Operand {
        let operand = self.buffer(name, ty, BufferSource::Output);
        self.program.outputs.push(Port::new(name, ty, operand.buffer));
        operand
    }

    /// Adds an intermediate result. Until a kernel writes them, its elements may be anything but another executable's.
    pub fn feature(&mut self, name: &str, ty: &TensorType) -> Operand {
        self.buffer(name, ty, BufferSource::Arena)
    }

    /// Adds values that kernels may only read.
    pub fn constant(&mut self, name: &str, tensor: &Tensor) -> Operand {
        self.buffer(name, tensor.ty(), BufferSource::Constant(tensor.clone().into()))
    }

    /// Adds a piece of the executable's state, which kernels may update and which outlives a run.
    pub fn parameter(&mut self, name: &str, start: &Tensor) -> Operand {
        let operand = self.buffer(name, start.ty(), BufferSource::State);
        self.program.state.push(Port::new(name, start.ty(), operand.buffer));
        self.state.insert(name, start.clone());
        operand
    }

    /// Adds a kernel that takes about `nanoseconds`. It may also read what it writes, which is therefore not
    /// listed twice. A name that is taken gets a number.
    pub fn kernel<const R: usize, const W: usize>(
        &mut self,
        name: &str,
        nanoseconds: u64,
        reads: [Operand; R],
        writes: [Operand; W],
        kernel: impl Fn([View<'_>; R], [ViewMut<'_>; W]) -> Result<(), BoxedError> + Send + Sync + 'static,
    ) {
        self.add(name, nanoseconds, reads, writes, move |reads, writes, _| kernel(reads, writes));
    }

    /// Adds a kernel that brings in a batch, and returns whether there was one. It runs before all other kinds of
    /// kernel, and in a [sunk](crate::Sink) loop, beside the step before, unless a fetch uses an input, an output or
    /// state.
    pub fn fetch<const R: usize, const W: usize>(
        &mut self,
        name: &str,
        nanoseconds: u64,
        reads: [Operand; R],
        writes: [Operand; W],
        kernel: impl Fn([View<'_>; R], [ViewMut<'_>; W]) -> Result<bool, BoxedError> + Send + Sync + 'static,
    ) {
        self.add(name, nanoseconds, reads, writes, move |reads, writes, operands| {
            kernel(reads, writes).map(|has_batch| {
                if !has_batch {
                    operands.end_data()
                }
            })
        });
        self.program.kernels.last_mut().expect("it has just been added").role = KernelRole::Fetch;
    }

    /// Adds a CUDA kernel, under its own name. It is passed a pointer to the first element of each operand. The graph
    /// must be compiled for the device that the kernel was loaded on.
    ///
    /// # Safety
    ///
    /// The kernel reads only within `reads` and `writes`, and writes only within `writes`.
    pub unsafe fn cuda_kernel(
        &mut self,
        nanoseconds: u64,
        reads: &[Operand],
        writes: &[Operand],
        kernel: &CudaKernel,
    ) {
        // SAFETY: the conditions are the same.
        match unsafe { kernel.closure(reads.len() + writes.len()) } {
            Ok(closure) => self.add_closure(kernel.name(), nanoseconds, reads, writes, closure),
            Err(mistake) => self.note(mistake),
        }
    }

    /// Adds a node that queues work of its own on an accelerator, such as another library's. `call` is given the
    /// driver's stream, and the address of each operand's first element, with the device's context current. It may be
    /// called only once, while that stream captures, and so must not wait for the device.
    ///
    /// # Safety
    ///
    /// The work reads only within `reads` and `writes`, and writes only within `writes`.
    pub unsafe fn raw_kernel(
        &mut self,
        name: &str,
        nanoseconds: u64,
        reads: &[Operand],
        writes: &[Operand],
        call: impl Fn(u64, &[u64]) -> Result<(), BoxedError> + Send + Sync + 'static,
    ) {
        self.add_closure(name, nanoseconds, reads, writes, raw_closure(call));
    }

    /// Adds a model that Huawei's graph engine has compiled, on whole buffers of the types that it takes and gives.
    /// The graph must be compiled for the device that the model was loaded on.
    pub fn offline_model(
        &mut self,
        name: &str,
        nanoseconds: u64,
        inputs: &[Operand],
        outputs: &[Operand],
        model: &OfflineModel,
    ) {
        let (operands, ports) = (inputs.iter().chain(outputs), model.inputs().chain(model.outputs()));
        if (inputs.len(), outputs.len()) != (model.inputs().len(), model.outputs().len()) {
            self.note(invalid!(
                "model {name:?} has {} input(s) and {} output(s)",
                model.inputs().len(),
                model.outputs().len()
            ));
        }
        for (operand, (port, ty)) in operands.zip(ports) {
            if (operand.dtype, operand.start, operand.len, operand.count) != (ty.dtype(), 0, ty.elements(), 1)
            {
                self.note(invalid!("{port:?} of model {name:?} takes a whole buffer of {ty}"));
            }
        }
        self.add_closure(name, nanoseconds, inputs, outputs, model.closure());
    }

    fn add<const R: usize, const W: usize>(
        &mut self,
        name: &str,
        nanoseconds: u64,
        reads: [Operand; R],
        writes: [Operand; W],
        kernel: impl Fn([View<'_>; R], [ViewMut<'_>; W], &Operands<'_>) -> Result<(), BoxedError>
        + Send
        + Sync
        + 'static,
    ) {
        let view_types = (reads.map(Operand::view_type), writes.map(Operand::view_type));
        let closure = Closure::host(move |operands| {
            let (reads, writes) = lend(operands, &view_types);
            kernel(reads, writes, operands).map_err(Error::from_user)
        });
        self.add_closure(name, nanoseconds, &reads, &writes, closure);
    }

    fn add_closure(
        &mut self,
        name: &str,
        nanoseconds: u64,
        reads: &[Operand],
        writes: &[Operand],
        closure: Closure,
    ) {
        for operand in reads.iter().chain(writes) {
            if operand.builder != self.number {
                self.note(invalid!("kernel {name:?} uses a buffer of another graph"));
            } else if operand.count > 1 && operand.stride < operand.len {
                self.note(invalid!(
                    "kernel {name:?} uses rows of {} elements that are only {} apart",
                    operand.len,
                    operand.stride
                ));
            }
        }
        let accesses = reads.iter().map(|read| Access::read(read.buffer, read.region()));
        let accesses = accesses.chain(writes.iter().map(|write| Access::write(write.buffer, write.region())));
        let kernel = LoweredKernel::new(
            self.program.add_closure(closure),
            name.into(),
            nanoseconds,
            accesses.collect(),
        );
        self.program.kernels.push(LoweredKernel { streams: self.streams, ..kernel });
    }

    /// Pins the kernels that are added from now on to the plan's stream with this number, or to none.
    pub fn pin(&mut self, stream: Option<u32>) {
        self.streams = stream.map_or(StreamSet::ALL, |stream| StreamSet::NONE.with(StreamId::new(stream)));
    }

    /// Lays these features one after another in the arena, each padded to the alignment, so that one collective can cover
    /// them all.
    pub fn adjacent(&mut self, features: &[Operand]) {
        match features.iter().all(|feature| feature.builder == self.number) {
            true => self.program.adjacent.push(features.iter().map(|feature| feature.buffer).collect()),
            false => self.note(invalid!("an adjacent buffer is another graph's")),
        }
    }

    /// Plans, verifies and loads the kernels. Options about a model's dimensions, constants, fusion and other
    /// shapes have nothing to apply to.
    pub fn compile(mut self, options: &CompileOptions) -> Result<Executable> {
        self.mistake.map_or(Ok(()), Err)?;
        let first_streams = self.program.kernels.iter().filter_map(|kernel| kernel.streams.iter().next());
        let setup = Setup::new(options, first_streams.max().map_or(1, |stream| stream.index() + 1))?;
        // Aliases are found by following accesses, which must be sound first.
        self.program.graph().core()?;
        self.program.apply_aliases(&options.aliases)?;
        let first = setup.first_plan(self.program, setup.streams, PlanKind::Thorough)?;
        setup.executable(first, None, self.state)
    }

    fn buffer(&mut self, name: &str, ty: &TensorType, source: BufferSource) -> Operand {
        let buffer = self.program.add_buffer(name.into(), ty.bytes() as u64, source);
        if !self.buffer_names.insert(name.to_owned()) {
            self.note(invalid!("two buffers are named {name:?}"));
        }
        Operand {
            builder: self.number,
            buffer,
            dtype: ty.dtype(),
            start: 0,
            len: ty.elements(),
            stride: 0,
            count: 1,
        }
    }

    fn note(&mut self, mistake: Error) {
        self.mistake.get_or_insert(mistake);
    }
}

impl OfflineModel {
    /// An executable whose one kernel is this model, on the device that it was loaded on.
    pub fn compile(&self, options: &CompileOptions) -> Result<Executable> {
        let mut graph = KernelGraphBuilder::new();
        let inputs: Vec<_> = self.inputs().map(|(name, ty)| graph.input(name, ty)).collect();
        let outputs: Vec<_> = self.outputs().map(|(name, ty)| graph.output(name, ty)).collect();
        graph.offline_model("model", 1, &inputs, &outputs, self);
        graph.compile(&options.clone().device(self.device().clone()))
    }
}

impl std::fmt::Debug for KernelGraphBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("KernelGraphBuilder").field("graph", &self.program.graph()).finish_non_exhaustive()
    }
}
