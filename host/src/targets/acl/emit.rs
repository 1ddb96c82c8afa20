//! Collects a kernel graph's buffers and kernels, and what had to be refused.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use anabranch_core::{Access, BufferId, Region};

use super::Term;
use crate::device::acl::driver::{
    ACL_BOOL, ALIGNMENT, ALLOW_DOWN_PRECISION, Call, Card, Element, KEEP_DTYPE, Place,
};
use crate::device::acl::operation::Operation;
use crate::device::backend::BackendOptions;
use crate::error::{Error, Result, unsupported};
use crate::lower::{BufferSource, Closure, KernelOp, LoweredKernel, LoweredProgram, Port};
use crate::targets::{Lowered, TargetKernel};
use crate::tensor::{Tensor, TensorType};

/// Costs are rough guesses in nanoseconds, which only steer the choice of streams.
const LAUNCH_COST: u64 = 4_000;
const WAIT_COST: u64 = 2_000;
const BYTES_PER_NANOSECOND: u64 = 500;
const PRODUCTS_PER_NANOSECOND: u64 = 20_000;

/// An error names so many nodes for each thing that is lacking.
const NAMED_NODES: usize = 3;

pub(super) struct Emitter<'a> {
    pub card: &'a Arc<Card>,
    /// See [`Card::saturates`].
    pub saturates: bool,
    pub is_training: bool,
    tuning: BackendOptions,
    state: RefCell<State>,
}

struct State {
    code: Lowered,
    /// What each [`Term`] stands for.
    places: Vec<Place>,
    /// The single values so far, by type and bytes.
    literals: HashMap<(Element, Vec<u8>), usize>,
    /// The node after which new kernels and buffers are named.
    node: String,
    /// What is lacking, and the nodes that need it.
    refusals: Vec<(String, Vec<String>)>,
    /// The driver's first failure that is not about one operator.
    failure: Option<Error>,
}

fn all_of(place: &Place) -> Region {
    Region::new(0, (place.storage * place.dtype.size()) as u64)
}

impl<'a> Emitter<'a> {
    pub fn new(card: &'a Arc<Card>, tuning: BackendOptions, is_training: bool) -> Self {
        let (places, literals, node, refusals, failure) = Default::default();
        let code = LoweredProgram::new(ALIGNMENT, WAIT_COST);
        Self {
            card,
            saturates: card.saturates(),
            is_training,
            tuning,
            state: RefCell::new(State { code, places, literals, node, refusals, failure }),
        }
    }

    pub fn work_on(&self, node: &str) {
        node.clone_into(&mut self.state.borrow_mut().node);
    }

    pub fn refuse(&self, lack: String) {
        let State { node, refusals, .. } = &mut *self.state.borrow_mut();
        let quoted = format!("{node:?}");
        match refusals.iter_mut().find(|(known, _)| *known == lack) {
            Some((_, nodes)) => nodes.extend((nodes.last() != Some(&quoted)).then_some(quoted)),
            None => refusals.push((lack, vec![quoted])),
        }
    }

    /// The `cubeMathType` of a product or a convolution.
    pub fn math(&self) -> Result<i8, String> {
        match (self.tuning.allows_tf32, self.card.chip.multiplies_floats) {
            (true, _) => Ok(ALLOW_DOWN_PRECISION),
            (false, true) => Ok(KEEP_DTYPE),
            (false, false) => Err("multiplying in fp32, unless the tf32 option allows fp16".into()),
        }
    }

    pub fn place(&self, number: usize) -> Place {
        self.state.borrow().places[number].clone()
    }

    pub fn term(&'a self, place: Place) -> Term<'a> {
        let places = &mut self.state.borrow_mut().places;
        places.push(place);
        Term { out: self, number: places.len() - 1 }
    }

    pub fn buffer(&'a self, name: &str, dtype: Element, shape: &[usize], source: BufferSource) -> Term<'a> {
        let mut state = self.state.borrow_mut();
        let bytes = shape.iter().fold(dtype.size() as u64, |bytes, &dim| bytes.saturating_mul(dim as u64));
        let buffer = state.code.add_buffer(name.into(), bytes, source);
        drop(state);
        self.term(Place::whole(buffer, dtype, shape))
    }

    pub fn feature(&'a self, dtype: Element, shape: &[usize]) -> Term<'a> {
        let name = self.state.borrow().node.clone();
        self.buffer(&name, dtype, shape, BufferSource::Arena)
    }

    pub fn constant(&'a self, tensor: Tensor) -> Term<'a> {
        let (name, ty) = (format!("{} constant", self.state.borrow().node), tensor.ty().clone());
        self.buffer(&name, ty.dtype().into(), ty.shape(), BufferSource::Constant(tensor.into()))
    }

    /// A constant with no axes.
    pub fn literal(&'a self, value: impl crate::tensor::Element) -> Term<'a> {
        let tensor = Tensor::scalar(value);
        let key = (tensor.dtype().into(), tensor.bytes().to_vec());
        let known = self.state.borrow().literals.get(&key).copied();
        let number = known.unwrap_or_else(|| self.constant(tensor).number);
        self.state.borrow_mut().literals.insert(key, number);
        Term { out: self, number }
    }

    pub fn input(&'a self, name: &str, ty: &TensorType) -> Term<'a> {
        let input = self.buffer(name, ty.dtype().into(), ty.shape(), BufferSource::Input);
        let buffer = input.place().buffer;
        self.state.borrow_mut().code.inputs.push(Port::new(name, ty, buffer));
        input
    }

    /// Hands the caller the buffer that holds `value`, or else a copy.
    pub fn output(&'a self, name: &str, ty: &TensorType, value: Term<'a>) {
        let place = value.place();
        let is_own =
            place.is_whole() && *self.state.borrow().code.source(place.buffer) == BufferSource::Arena;
        let buffer = if is_own { place.buffer } else { value.copied().place().buffer };
        let code = &mut self.state.borrow_mut().code;
        code.buffers[buffer.index()].source = BufferSource::Output;
        code.outputs.push(Port::new(name, ty, buffer));
    }

    pub fn closure(&self, closure: Closure) -> KernelOp<TargetKernel> {
        self.state.borrow_mut().code.add_closure(closure)
    }

    /// Adds a kernel that uses these terms' buffers whole.
    pub fn add(&self, cost: u64, reads: &[Term<'_>], writes: &[Term<'_>], routine: KernelOp<TargetKernel>) {
        let reads =
            reads.iter().map(|read| read.place()).map(|place| Access::read(place.buffer, all_of(&place)));
        let writes =
            writes.iter().map(|write| write.place()).map(|place| Access::write(place.buffer, all_of(&place)));
        self.add_kernel(cost, reads.chain(writes).collect(), routine);
    }

    /// Adds a call that writes `target`, each of whose elements is a sum of `depth` products.
    pub fn call(&'a self, call: Call, target: &Place, depth: usize) {
        let mut reads: Vec<_> =
            call.places().into_iter().filter(|place| place.buffer != target.buffer).collect();
        // A piece of state is an input until it is paired, and can be updated in place only if it is read first.
        reads.sort_by_key(|place| *self.state.borrow().code.source(place.buffer) != BufferSource::Input);
        let is_in_step = |place: &&Place| {
            place.buffer != reads[0].buffer || Place { buffer: target.buffer, ..(*place).clone() } == *target
        };
        if matches!(call, Call::Add(..) | Call::Adds(..)) && reads.iter().all(is_in_step) {
            self.state.borrow_mut().code.buffers[target.buffer.index()].allows_in_place = true;
        }
        let bytes: usize =
            call.places().iter().map(|place| place.layout.elements() * place.dtype.size()).sum();
        let products = (target.layout.elements() as u64).saturating_mul(depth as u64);

        let mut accesses: Vec<_> =
            reads.iter().map(|place| Access::read(place.buffer, all_of(place))).collect();
        accesses.dedup();
        let workspace = self.workspace(&call).map(|workspace| {
            accesses.push(workspace);
            accesses.len() - 1
        });
        accesses.push(Access::write(target.buffer, all_of(target)));
        let buffers: Vec<BufferId> = accesses.iter().map(|access| access.buffer()).collect();
        let routine = Operation::Operator { call: call.into(), buffers, workspace }.into_op();
        self.add_kernel(
            bytes as u64 / BYTES_PER_NANOSECOND + products / PRODUCTS_PER_NANOSECOND,
            accesses,
            routine,
        );
    }

    pub fn finish(&self) -> Result<Lowered> {
        let state = &mut *self.state.borrow_mut();
        let describe = |(lack, nodes): &(String, Vec<String>)| {
            let more = nodes
                .len()
                .checked_sub(NAMED_NODES + 1)
                .map_or(String::new(), |_| format!(" and {} more", nodes.len() - NAMED_NODES));
            format!("{lack} (for {}{more})", nodes[..nodes.len().min(NAMED_NODES)].join(", "))
        };
        match (state.failure.take(), state.refusals.iter().map(describe).collect::<Vec<_>>()) {
            (Some(failure), _) => Err(failure),
            (_, lacks) if lacks.is_empty() => {
                Ok(std::mem::replace(&mut state.code, LoweredProgram::new(ALIGNMENT, 0)))
            }
            (_, lacks) => {
                Err(unsupported!("not supported on {}: {}", self.card.info.name(), lacks.join("; ")))
            }
        }
    }

    /// It is a feature like any other, so the verifier covers it, and calls that follow each other share one.
    fn workspace(&'a self, call: &Call) -> Option<Access> {
        let bytes = call.workspace_bytes(self.card).map_err(|error| match error.kind() {
            crate::ErrorKind::Unsupported => self.refuse(error.to_string()),
            _ => _ = self.state.borrow_mut().failure.get_or_insert(error),
        });
        let name = format!("{} workspace", self.state.borrow().node);
        let shape = [bytes.ok().filter(|&bytes| bytes > 0)? as usize];
        let place = self.buffer(&name, ACL_BOOL, &shape, BufferSource::Arena).place();
        Some(Access::write(place.buffer, all_of(&place)))
    }

    fn add_kernel(&self, cost: u64, accesses: Vec<Access>, routine: KernelOp<TargetKernel>) {
        let State { code, node, .. } = &mut *self.state.borrow_mut();
        code.kernels.push(LoweredKernel::new(
            routine,
            node[..].into(),
            cost.saturating_add(LAUNCH_COST),
            accesses,
        ));
    }
}
