//! Runs on tensors that are in the device's memory.

use super::inputs::check_output_count;
use super::{Executable, Input, Output, one_step};
use crate::device::{DeviceTensor, Ports, Stream, TensorLocks};
use crate::error::{Result, ensure};
use crate::lower::Port;
use crate::tensor::Tensor;

impl Executable {
    /// As [`run_into`](Self::run_into), on tensors in the device's memory, none of which is copied. The run follows
    /// what `stream` has queued, and is followed by what it is given later.
    #[track_caller]
    pub fn run_on_device(
        &mut self,
        stream: &Stream,
        inputs: &[&DeviceTensor],
        outputs: &[&DeviceTensor],
    ) -> Result<()> {
        let uses =
            inputs.iter().map(|&input| (input, false)).chain(outputs.iter().map(|&output| (output, true)));
        self.device().check_owns("stream", stream.device())?;
        stream.check_usable(uses.clone().map(|(tensor, _)| tensor))?;
        let is_apart =
            |output: &&DeviceTensor| uses.clone().filter(|(other, _)| other.id() == output.id()).count() == 1;
        ensure!(
            outputs.iter().all(is_apart),
            "an output is also another input or output; to update one in place, pair them"
        );
        stream.sync(None)?;
        for (tensor, is_write) in uses.clone() {
            tensor.check_host_access("a run", is_write)?;
        }
        if self.device().backend()?.device_memory().is_some() {
            return self.run_remotely(inputs, outputs);
        }
        let mut locks = TensorLocks::take(uses);
        let (read, written) = locks.bytes();
        let inputs: Vec<_> = inputs.iter().map(|input| Input::typed(input.ty(), read(input))).collect();
        let mut outputs: Vec<_> =
            outputs.iter().zip(written).map(|(output, bytes)| Output::typed(output.ty(), bytes)).collect();
        self.run_into(&inputs, &mut outputs)
    }

    fn run_remotely(&mut self, inputs: &[&DeviceTensor], outputs: &[&DeviceTensor]) -> Result<()> {
        if self.prelude.is_some() {
            return self.run_through_host(inputs, outputs);
        }
        // Only making a plan, or choosing one that depends on an input's values, needs those on the host.
        let has_types = |ports: &[Port], tensors: &[&DeviceTensor]| {
            ports.iter().map(|port| &port.ty).eq(tensors.iter().map(|tensor| tensor.ty()))
        };
        if !self.plans.promote(|plan| {
            has_types(&plan.inputs, inputs) && plan.inputs.iter().all(|port| port.pinned.is_none())
        }) {
            let copies = inputs.iter().map(|input| input.copy_to_host()).collect::<Result<Vec<_>>>()?;
            self.prepare(&Vec::from_iter(copies.iter().map(Input::from)))?;
        }
        let ports = &self.plans.latest().compiled().outputs;
        check_output_count(outputs.len(), ports)?;
        for (output, Port { name, ty, .. }) in outputs.iter().zip(ports) {
            ensure!(
                output.ty() == ty,
                "the buffer for {name:?} is {}, but the model was compiled for {ty}",
                output.ty()
            );
        }
        one_step(self.replay(1, None, |_, _, run| run(Ports::Device { inputs, outputs }))?)
    }

    /// The values between segments are on the host, and so the inputs and outputs go there too.
    fn run_through_host(&mut self, inputs: &[&DeviceTensor], outputs: &[&DeviceTensor]) -> Result<()> {
        let inputs = inputs.iter().map(|input| input.copy_to_host()).collect::<Result<Vec<_>>>()?;
        let mut results =
            outputs.iter().map(|output| Tensor::zeros(output.ty())).collect::<Result<Vec<_>>>()?;
        let inputs = Vec::from_iter(inputs.iter().map(Input::from));
        self.run_into(&inputs, &mut Vec::from_iter(results.iter_mut().map(Output::from)))?;
        outputs.iter().zip(&results).try_for_each(|(output, result)| output.fill(result.bytes()))
    }
}
