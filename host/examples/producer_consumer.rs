//! One stream makes blocks of samples while another sums them. A queue between the two does all the ordering.
//!
//! ```sh
//! cargo run --example producer_consumer          # on the CPU
//! cargo run --example producer_consumer -- sim
//! ```

use anabranch::{DType, Device, Result, TensorArray, TensorQueue, TensorType};

const BLOCKS: usize = 8;

fn sums(device: &Device) -> Result<Vec<i32>> {
    let (block_type, sum_type) = (TensorType::new(DType::I32, [1000])?, TensorType::new(DType::I32, [])?);
    let (producer, consumer) = (device.create_stream()?, device.create_stream()?);
    let (made, taken, sum) =
        (device.allocate(&block_type)?, device.allocate(&block_type)?, device.allocate(&sum_type)?);
    let queue = TensorQueue::new(device, &[block_type], 2)?;
    let sums = TensorArray::growable(device, &sum_type)?;

    // The host only queues work here, so the producer can be up to two blocks ahead of the consumer.
    for block in 0..BLOCKS {
        producer.launch("sample", [], [&made], move |[], [made]| {
            made.values::<i32>()?.fill(block as i32);
            Ok(())
        })?;
        queue.put(&producer, &[&made], None)?;

        queue.pop_into(&consumer, &[&taken], None)?;
        consumer.launch("sum", [&taken], [&sum], |[taken], [sum]| {
            sum.values::<i32>()?[0] = taken.values::<i32>()?.iter().sum();
            Ok(())
        })?;
        sums.write(&consumer, block, &sum)?;
    }
    Ok(consumer.read(&sums.stack(&consumer)?)?.values()?.to_vec())
}

fn main() -> Result<()> {
    let device = Device::open(&std::env::args().nth(1).unwrap_or("cpu".into()))?;
    println!("{:?} on {}", sums(&device)?, device.name());
    Ok(())
}

#[test]
fn every_block_is_summed_once() -> Result<()> {
    let check =
        |device: &Device| sums(device).map(|sums| assert!(sums.into_iter().eq((0..8000).step_by(1000))));
    check(&Device::cpu())?;
    anabranch::Simulation::new().sweep(0..100, check)
}
