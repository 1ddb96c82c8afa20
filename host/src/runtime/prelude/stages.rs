//! Steps through a list of stages.

use std::sync::atomic::AtomicBool;

use super::loops::LoopRunner;
use super::sequence;
use super::values::{Datum, Values};
use crate::compile::CompiledPlan;
use crate::device::{Buffers, Device, DeviceTensor, Launch, PlanRunner, Ports, Reservation};
use crate::error::{Context, Result};
use crate::passes::partition::{Branch, Segment, Stage};
use crate::runtime::features::{ExecutableId, Features};
use crate::runtime::inputs::RunInputs;
use crate::runtime::plans::Plans;
use crate::tensor::{Tensor, mend_bools};

/// What an executable lends to each plan of a run in turn.
pub(super) struct Resources<'a> {
    pub device: &'a Device,
    pub streams: &'a mut Reservation,
    pub features: &'a mut Features,
    pub user: ExecutableId,
    pub launch: Launch,
    pub stop: Option<&'a AtomicBool>,
}

impl Resources<'_> {
    /// Runs up to `steps` steps of a plan that accepts `given`, and returns how many. `outputs` has room for its outputs,
    /// and nothing else uses its `state`.
    pub fn replay(
        &mut self,
        (compiled, runner): (&CompiledPlan, &mut dyn PlanRunner),
        steps: u32,
        given: RunInputs<'_>,
        outputs: &mut [Datum],
        state: &mut [DeviceTensor],
    ) -> Result<u32> {
        for (output, port) in outputs.iter_mut().zip(&compiled.outputs) {
            output.reuse_for(&port.ty)?;
        }
        let arena = self.features.enter_segment(self.device, self.user, compiled)?;
        let ports = Ports::Host {
            inputs: &mut given.in_order(&compiled.inputs).map(|input| -> &[u8] { input.bytes() }),
            outputs: &mut outputs.iter_mut().filter_map(Datum::as_tensor_mut).map(Tensor::bytes_mut),
        };
        // SAFETY: a loop's state is its own, and is never queued on a stream.
        let steps =
            unsafe { runner.run(ports, Buffers { state, arena }, Launch { steps, ..self.launch.clone() }) };
        for output in outputs.iter_mut().filter_map(Datum::as_tensor_mut) {
            mend_bools(output.dtype(), output.bytes_mut());
        }
        steps
    }
}

pub(super) struct StageRunner<'a, 'v> {
    pub values: &'a mut Values<'v>,
    pub segments: &'a mut [Result<Plans>],
    pub loops: &'a mut [LoopRunner],
    pub outputs: &'a mut Vec<Datum>,
    pub resources: Resources<'a>,
}

impl StageRunner<'_, '_> {
    pub fn run(&mut self, stages: &[Stage]) -> Result<()> {
        for stage in stages {
            match stage {
                Stage::Segment(segment) => self.segment(segment)?,
                Stage::Branch(branch) => self.branch(branch).context(|| &branch.label)?,
                Stage::Loop(stage) => self.run_loop(stage).context(|| &stage.label)?,
                Stage::Sequence { label, op, inputs, output } => {
                    self.values.slots[*output] =
                        sequence::apply(*op, self.values, inputs).context(|| label)?;
                }
                Stage::Copy { from, to } => self.values.copy(from, *to)?,
            }
        }
        Ok(())
    }

    fn branch(&mut self, Branch { condition, branches: [yes, no], .. }: &Branch) -> Result<()> {
        self.run(if self.values.condition(condition)? { yes } else { no })
    }

    fn segment(&mut self, segment: &Segment) -> Result<()> {
        self.outputs.clear();
        self.outputs.extend(segment.outputs.iter().map(|&slot| std::mem::take(&mut self.values.slots[slot])));
        let plans = self.segments[segment.number].as_mut().map_err(|error| error.clone())?;
        let given = self.values.as_inputs(&segment.inputs)?;
        plans.select(self.resources.streams, given, false)?;
        self.resources.replay(plans.latest_mut().parts(), 1, given, self.outputs, &mut [])?;
        plans.note_run(1);
        for (&slot, output) in segment.outputs.iter().zip(self.outputs.drain(..)) {
            self.values.slots[slot] = output;
        }
        Ok(())
    }
}
