//! A unit test that catches a missing wait every time, with no hardware and no luck.
//!
//! ```sh
//! cargo run --example missing_wait    # shows the report
//! cargo test --example missing_wait
//! ```

use anabranch::{Device, Result, Simulation, Tensor};

/// The code under test: it uploads on one stream and doubles on another.
fn double(device: &Device, value: i32, has_wait: bool) -> Result<Tensor> {
    let (copy, compute, uploaded) = (device.copy_stream()?, device.create_stream()?, device.create_event()?);
    let input = Tensor::scalar(value);
    let x = device.allocate(input.ty())?;

    copy.upload(&input, &x)?;
    copy.record(&uploaded)?;
    if has_wait {
        compute.wait(&uploaded)?;
    }
    compute.launch("double", [], [&x], |[], [x]| {
        x.values::<i32>()?[0] *= 2;
        Ok(())
    })?;
    compute.read(&x)
}

fn sweep(has_wait: bool) -> Result<()> {
    Simulation::new().sweep(0..100, |device| double(device, 21, has_wait).map(drop))
}

fn main() {
    println!("with the wait: {:?}", sweep(true));
    if let Err(error) = sweep(false) {
        println!("without it: {error}");
    }
}

#[test]
fn with_the_wait_every_order_is_right() -> Result<()> {
    Simulation::new()
        .explore(|device| double(device, 21, true).map(|y| assert_eq!(y, Tensor::scalar(42))))?;
    sweep(true)
}

#[test]
fn without_it_the_first_seed_names_both_operations() {
    let error = sweep(false).unwrap_err();
    assert_eq!(error.kind(), anabranch::ErrorKind::Race);
    assert!(
        ["seed 0", "an upload", "kernel \"double\""].iter().all(|name| error.to_string().contains(name)),
        "{error}"
    );
}
