//! Runs a `Loop`: sunk if its shapes are fixed, and otherwise an iteration at a time.

use super::stages::StageRunner;
use super::sunk_loop::SunkLoop;
use super::values::Datum;
use crate::device::Device;
use crate::device::containers::TensorArray;
use crate::error::{Context, Error, Result, ensure, failure};
use crate::passes::partition::{Loop, Place};
use crate::runtime::sink::is_set;
use crate::tensor::TensorType;

/// What one executable keeps for one loop.
pub(super) struct LoopRunner {
    /// `None` if no shapes let it be sunk.
    pub sunk: Option<SunkLoop>,
    scans: Scans,
}

/// The arrays that collect a loop's scan outputs.
#[derive(Default)]
pub(super) struct Scans {
    pub arrays: Vec<TensorArray>,
    /// How many elements each has had, in the latest run and at most.
    latest: u64,
    most: u64,
}

impl Scans {
    /// Empties the array with this number, which is at most one past the last, for elements of `ty`.
    pub fn begin(&mut self, device: &Device, number: usize, ty: &TensorType) -> Result<()> {
        match self.arrays.get_mut(number) {
            Some(array) if array.element() == ty => array.clear()?,
            Some(array) => *array = TensorArray::growable(device, ty)?,
            None => self.arrays.push(TensorArray::growable(device, ty)?),
        }
        Ok(())
    }

    fn bytes(&self, elements: u64) -> u64 {
        self.arrays.iter().map(|array| elements * array.element().bytes() as u64).sum()
    }
}

impl LoopRunner {
    pub fn new(sunk: Option<SunkLoop>) -> Self {
        Self { sunk, scans: Scans::default() }
    }

    pub fn fork(&self) -> Self {
        Self::new(self.sunk.as_ref().map(SunkLoop::fork))
    }

    pub fn held_bytes(&self) -> u64 {
        self.scans.bytes(self.scans.most)
    }

    pub fn used_bytes(&self) -> u64 {
        self.scans.bytes(self.scans.latest)
    }

    /// Frees the arrays, and the plans that collect into them.
    pub fn release(&mut self) {
        self.scans = Scans::default();
        self.sunk.iter_mut().for_each(SunkLoop::unload);
    }
}

pub(super) fn stopped(iterations: u64) -> Error {
    failure!(Stopped, "it was stopped after {iterations} iteration(s)")
}

impl StageRunner<'_, '_> {
    pub fn run_loop(&mut self, stage: &Loop) -> Result<()> {
        let values = &mut *self.values;
        let trip_count = stage.trip_count.as_ref().map(|place| values.integer("the trip count", place));
        let limit = trip_count.transpose()?.unwrap_or(i64::MAX).max(0) as u64;
        let begins = stage.first_condition.as_ref().map_or(Ok(true), |place| values.condition(place))?;
        for (first, &slot) in stage.first_carried.iter().zip(&stage.next_carried) {
            values.copy(first, slot)?;
        }
        // The body is run only while its condition is true.
        values.slots[stage.body_inputs[1]].set(stage.counter_ranks[1], true)?;
        values.slots[stage.body_inputs[0]].set(stage.counter_ranks[0], 0i64)?;

        let iterations = if begins && limit > 0 { self.iterate(stage, limit)? } else { 0 };
        let LoopRunner { sunk, scans } = &mut self.loops[stage.number];
        // With no iteration, the body's plan tells the types of its scans better than the file does.
        let has_arrays = match sunk {
            Some(sunk) if iterations == 0 && !stage.scans.is_empty() => {
                sunk.select(stage, self.values, scans, &mut self.resources)?
            }
            _ => iterations > 0,
        };
        (scans.latest, scans.most) = (iterations, scans.most.max(iterations));
        for (number, scan) in stage.scans.iter().enumerate() {
            let stacked = self.values.slots[scan.stacked].reuse_for(&scan.empty)?;
            if has_arrays {
                scans.arrays[number].stack_into(stacked)?;
            }
        }
        Ok(())
    }

    /// Runs at least one iteration and at most `limit`, and returns how many.
    fn iterate(&mut self, stage: &Loop, limit: u64) -> Result<u64> {
        let LoopRunner { sunk, scans } = &mut self.loops[stage.number];
        if let Some(sunk) = sunk
            && sunk.select(stage, self.values, scans, &mut self.resources)?
        {
            return sunk.run(stage, limit, self.values, &mut self.resources);
        }
        for iteration in 0..limit {
            if is_set(self.resources.stop) {
                return Err(stopped(iteration));
            }
            if !self.step(stage, iteration).context(|| format!("iteration {iteration}"))? {
                return Ok(iteration + 1);
            }
        }
        Ok(limit)
    }

    /// Runs one iteration, and says whether the loop goes on.
    fn step(&mut self, stage: &Loop, iteration: u64) -> Result<bool> {
        self.values.slots[stage.body_inputs[0]].set(stage.counter_ranks[0], iteration as i64)?;
        for (&from, &to) in stage.next_carried.iter().zip(&stage.body_inputs[2..]) {
            self.values.copy(&Place::Slot(from), to)?;
        }
        self.run(&stage.body)?;

        let scans = &mut self.loops[stage.number].scans;
        for (number, scan) in stage.scans.iter().enumerate() {
            let Datum::Tensor(element) = &self.values.slots[scan.element] else {
                return Err(failure!(Invalid, "a scan output is no tensor"));
            };
            if iteration == 0 {
                scans.begin(self.resources.device, number, element.ty())?;
            }
            let (array, ty) = (&scans.arrays[number], element.ty());
            ensure!(ty == array.element(), "a scan output is {ty}, but was {} before", array.element());
            array.push(element.bytes())?;
        }
        self.values.condition(&Place::Slot(stage.next_condition))
    }
}
