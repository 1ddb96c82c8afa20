//! Sums the loss and the gradients over the ranks, a bucket at a time.

use std::sync::Arc;

use super::Weights;
use crate::error::Result;
use crate::frontend::Model;
use crate::ir::{Binary, CustomKernel, Emitter, Op, Program, Value};
use crate::ranks::Communicator;
use crate::tensor::{DType, TensorType};

/// The name of the input that holds this rank's part of the batch, as a fraction.
pub const SHARE: &str = "share of the batch";

/// The gradients go in about so many buckets, each within these elements unless one weight has more. A small bucket pays
/// mostly for latency, and the last one overlaps nothing.
const BUCKETS: usize = 8;
const BUCKET_ELEMENTS: [usize; 2] = [4 << 10, 2 << 20];

/// The cost of a reduction is that of a slow network, so that the planner starts each early.
const LATENCY: u64 = 50_000;
const NANOSECONDS_PER_ELEMENT: u64 = 8;

#[derive(Clone, Debug)]
pub struct Buckets {
    communicator: Arc<dyn Communicator>,
    /// The numbers of the weights in each. They depend on no shape, so every plan of every rank has the same.
    weights: Vec<Vec<usize>>,
}

impl Buckets {
    /// The weight that the forward pass uses last is the first whose gradient is whole.
    pub fn new(communicator: Arc<dyn Communicator>, model: &Model, weights: &Weights) -> Self {
        let uses = model
            .nodes
            .iter()
            .enumerate()
            .flat_map(|(at, node)| node.inputs.iter().map(move |name| (name, at)));
        let first_uses: std::collections::HashMap<_, _> = uses.rev().collect();
        let mut order: Vec<_> = (0..weights.len()).collect();
        order.sort_by_key(|&weight| std::cmp::Reverse(first_uses.get(&weights[weight].0)));

        let elements = |weight: usize| weights[weight].1.ty().elements();
        let limit = ((0..weights.len()).map(elements).sum::<usize>() / BUCKETS)
            .clamp(BUCKET_ELEMENTS[0], BUCKET_ELEMENTS[1]);
        let (mut buckets, mut filled) = (Vec::<Vec<_>>::new(), 0);
        for weight in order {
            filled += elements(weight);
            match buckets.last_mut() {
                Some(bucket) if filled <= limit => bucket.push(weight),
                _ => {
                    buckets.push(vec![weight]);
                    filled = elements(weight);
                }
            }
        }
        Self { communicator, weights: buckets }
    }

    /// Replaces the loss and each gradient by its sum over the ranks.
    pub fn reduce(&self, program: &mut Program, loss: &mut Value, gradients: &mut [Value]) -> Result<()> {
        // Each reduction reads a value of the one before, which is what keeps them in order.
        let mut token = Emitter::new(program, "first token").scalar(0);
        for (number, weights) in self.weights.iter().enumerate() {
            let mut members: Vec<_> = weights.iter().map(|&weight| gradients[weight]).collect();
            members.extend((number == 0).then_some(*loss));
            let mut e = Emitter::new(program, format!("bucket {}", number + 1));
            let mut sums = self.reduce_bucket(&mut e, &members, &mut token)?.into_iter();
            weights.iter().zip(&mut sums).for_each(|(&weight, sum)| gradients[weight] = sum);
            *loss = sums.next().unwrap_or(*loss);
        }
        Ok(())
    }

    fn reduce_bucket(&self, e: &mut Emitter<'_>, members: &[Value], token: &mut Value) -> Result<Vec<Value>> {
        let flatten = |&member: &Value| e.reshape(member, [e.ty(member).elements()]);
        let parts = members.iter().map(flatten).collect::<Result<Vec<_>>>()?;
        let bucket = if let [only] = parts[..] { only } else { e.apply(Op::Concat { axis: 0 }, &parts)? };

        let (ty, communicator) = (e.ty(bucket).clone(), Arc::clone(&self.communicator));
        let cost = LATENCY + NANOSECONDS_PER_ELEMENT * ty.elements() as u64;
        let mut kernel =
            CustomKernel::new([ty, TensorType::new(DType::I32, [])?], move |[values, _], [sums, _]| {
                communicator.all_reduce(values.values()?, sums.values()?)
            });
        kernel.is_collective = true;
        let name = format!("all-reduce {}", e.name).into();
        let results = e.program.add_custom(&name, kernel.nanoseconds(cost), &[bucket, *token])?;
        *token = results[1];

        let mut start = 0;
        let unpack = |&member: &Value| {
            let range = start..start + e.ty(member).elements();
            start = range.end;
            let part = e.slice(results[0], 0, range)?;
            e.reshape(part, e.shape(member))
        };
        members.iter().map(unpack).collect()
    }
}

/// A mean over this rank's samples, as its term of the mean over the whole batch.
pub fn weighted(program: &mut Program, mean: Value, share: Value) -> Result<Value> {
    let name = Arc::clone(program.name(mean));
    Emitter::new(program, name).binary(Binary::Mul, mean, share)
}
