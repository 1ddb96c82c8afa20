//! Runs a model's loop as a [`Sink`] would a user's steps: what it carries is state, its scan outputs are collected into
//! arrays, and its condition is the stop.

use std::collections::VecDeque;
use std::sync::Arc;

use super::loops::{Scans, stopped};
use super::stages::Resources;
use super::values::{Datum, Values};
use crate::compile::{CachedPlan, CompiledPlan, LinkedPlan, PlanKind, Planning, SinkPorts, halving};
use crate::device::containers::TensorArray;
use crate::device::{DeviceTensor, PlanRunner};
use crate::error::Result;
use crate::frontend::{Bindings, Example};
use crate::passes::partition::{Loop, Slot};
use crate::plan::first_that_fits;
use crate::runtime::draws::Draws;
use crate::runtime::inputs::RunInputs;
use crate::runtime::shared::Shared;
use crate::runtime::sink::FetchNotes;
use crate::runtime::{End, Sink};
use crate::sync::lock;
use crate::tensor::{Tensor, TensorType};

/// How many sets of shapes a loop remembers, of those that it has loaded and of those that cannot be sunk.
const SHAPES_KEPT: usize = 16;

pub(super) struct SunkLoop {
    /// Its source is the [body](crate::passes::partition::SunkBody).
    pub shared: Arc<Shared>,
    pub draws: Draws,
    /// The latest comes first.
    loaded: Vec<LoadedLoop>,
    /// The types of the state and the captures with which the body has no one plan.
    refused: VecDeque<Vec<TensorType>>,
    notes: Arc<FetchNotes>,
}

struct LoadedLoop {
    cached: Arc<CachedPlan>,
    runner: Box<dyn PlanRunner>,
    state: Vec<DeviceTensor>,
    /// The latest step's element of each scan, and then whether the loop is done.
    outputs: Vec<Datum>,
    arrays: Vec<TensorArray>,
}

/// The slots that hold the state before the first iteration.
fn state_slots(stage: &Loop) -> impl Iterator<Item = Slot> {
    stage.body_inputs[..1].iter().chain(&stage.next_carried).copied()
}

impl SunkLoop {
    pub fn new(shared: Arc<Shared>, draws: Draws) -> Self {
        Self { shared, draws, loaded: Vec::new(), refused: VecDeque::new(), notes: Arc::default() }
    }

    pub fn fork(&self) -> Self {
        Self::new(Arc::clone(&self.shared), self.draws.fork())
    }

    pub fn latest(&self) -> Option<&CompiledPlan> {
        Some(&self.loaded.first()?.cached.compiled)
    }

    pub fn unload(&mut self) {
        self.loaded.clear();
    }

    /// Makes the plan for the loop's present values the latest, with empty arrays. False if there can be none.
    pub fn select(
        &mut self,
        stage: &Loop,
        values: &Values<'_>,
        scans: &mut Scans,
        resources: &mut Resources<'_>,
    ) -> Result<bool> {
        let given = values.as_inputs(&stage.captures)?;
        let state = || state_slots(stage).filter_map(|slot| values.slots[slot].as_tensor()).map(Tensor::ty);
        let types = || state().chain(stage.captures.iter().filter_map(|place| Some(values.parts(place)?.0)));
        let stream_limit = resources.streams.limit();
        let serves = |plan: &CachedPlan| {
            let plan = &*plan.compiled;
            given.fits(&plan.inputs)
                && plan.state.iter().map(|port| &port.ty).eq(state())
                && plan.plan.streams() <= stream_limit
        };
        if self.refused.iter().any(|refused| refused.iter().eq(types())) {
            return Ok(false);
        }
        let known =
            self.loaded.iter().position(|loaded| serves(&loaded.cached)).map(|at| self.loaded.remove(at));
        let cached =
            known.as_ref().map(|known| Arc::clone(&known.cached)).or_else(|| self.shared.cache.find(serves));
        let cached = match cached {
            Some(cached) => cached,
            // Whatever is wrong with the body itself is reported when the host steps through it.
            None => match self.compile(state(), stage, values, stream_limit) {
                Ok(compiled) => self.shared.cache.insert(compiled, PlanKind::Quick, serves, |_| false),
                Err(_) => {
                    self.refused.truncate(SHAPES_KEPT - 1);
                    self.refused.push_front(types().cloned().collect());
                    return Ok(false);
                }
            },
        };
        for (number, port) in cached.compiled.outputs[..stage.scans.len()].iter().enumerate() {
            scans.begin(resources.device, number, &port.ty)?;
        }
        self.shared.cache.touch(&cached);
        // A plan that collects into arrays of other types would keep their memory.
        let is_current = |loaded: &LoadedLoop| {
            loaded.arrays.iter().map(TensorArray::id).eq(scans.arrays.iter().map(TensorArray::id))
        };
        self.loaded.retain(is_current);
        self.loaded.truncate(SHAPES_KEPT - 1);
        let loaded = known.filter(is_current).map_or_else(|| self.load(cached, scans, resources), Ok)?;
        self.loaded.insert(0, loaded);
        Ok(true)
    }

    fn compile<'a>(
        &self,
        state: impl Iterator<Item = &'a TensorType>,
        stage: &Loop,
        values: &Values<'_>,
        stream_limit: usize,
    ) -> Result<CompiledPlan> {
        let Shared { device, target, options, streams, source, inputs, .. } = &*self.shared;
        let source = source.as_ref().expect("a loop has its body");
        let state = source.aliases.iter().zip(state);
        let mut examples: Vec<_> =
            state.map(|(alias, ty)| Example { name: &alias.input, ty: ty.clone(), bytes: None }).collect();
        for (input, place) in inputs.iter().zip(&stage.captures) {
            let (ty, bytes) = values.required(place)?;
            examples.push(Example { name: input.name(), ty: ty.clone(), bytes: Some(bytes) });
        }
        let program = source.specialize(&Bindings { dims: &[], examples })?;
        first_that_fits(halving(stream_limit.min(*streams)), |streams| {
            let mut lowered = target.lower(&program, streams)?;
            let outputs: Vec<_> = lowered.outputs.iter().map(|port| port.name.to_string()).collect();
            let (done, elements) = outputs.split_last().expect("a body says when it is done");
            let collectors =
                elements.iter().map(|name| (format!("collect {name}"), std::slice::from_ref(name)));
            SinkPorts::attach(&mut lowered, &Vec::from_iter(collectors), Some(&[]), Some(done))?;
            // How many iterations there will be is not known.
            Planning {
                stream_limit,
                steps: u32::MAX,
                ..options.planning(device, target, streams, PlanKind::Quick)?
            }
            .plan(lowered)
        })
    }

    fn load(
        &self,
        cached: Arc<CachedPlan>,
        scans: &Scans,
        resources: &mut Resources<'_>,
    ) -> Result<LoadedLoop> {
        let (compiled, device) = (&cached.compiled, resources.device);
        let (done, elements) = compiled.outputs.split_last().expect("a body says when it is done");
        let mut sink = Sink::new(u32::MAX).until(&done.name);
        sink.stop.clone_from(&self.shared.options.stop);
        for (element, array) in elements.iter().zip(&scans.arrays) {
            sink = sink.collect(&element.name, array);
        }
        let ports = SinkPorts {
            collected: elements.iter().map(|port| vec![port.clone()]).collect(),
            fed: Vec::new(),
        };
        let mut closures = compiled.closures.clone();
        self.draws.link(&mut closures);
        closures.extend(sink.closures(&ports, device, &self.notes)?);
        let linked = LinkedPlan::new(Arc::clone(compiled), closures)?;
        Ok(LoadedLoop {
            runner: device.backend()?.load(resources.streams, linked, self.shared.options.backend)?,
            state: compiled.state.iter().map(|port| device.allocate(&port.ty)).collect::<Result<_>>()?,
            outputs: vec![Datum::Nothing; compiled.outputs.len()],
            arrays: scans.arrays.clone(),
            cached,
        })
    }

    /// Runs the latest plan until it is done or has had `limit` iterations, and returns how many it had.
    pub fn run(
        &mut self,
        stage: &Loop,
        limit: u64,
        values: &mut Values<'_>,
        resources: &mut Resources<'_>,
    ) -> Result<u64> {
        let LoadedLoop { cached, runner, state, outputs, .. } = &mut self.loaded[0];
        for (tensor, slot) in state.iter().zip(state_slots(stage)) {
            values.slots[slot].as_tensor().map_or(Ok(()), |first| tensor.fill(first.bytes()))?;
        }
        let mut iterations = 0;
        loop {
            self.notes.begin_launch();
            let steps = u32::try_from(limit - iterations).unwrap_or(u32::MAX);
            let given = RunInputs::Placed(values, &stage.captures);
            iterations += u64::from(resources.replay(
                (&cached.compiled, &mut **runner),
                steps,
                given,
                outputs,
                state,
            )?);
            if let Some(End::Stopped) = *lock(&self.notes.end) {
                return Err(stopped(iterations));
            }
            let is_done = outputs.last().and_then(Datum::as_tensor).is_some_and(|done| done.bytes() != [0]);
            if is_done || iterations == limit {
                break;
            }
        }
        for (tensor, slot) in state.iter().zip(state_slots(stage)) {
            tensor.read_into(values.slots[slot].reuse_for(tensor.ty())?.bytes_mut())?;
        }
        Ok(iterations)
    }
}
