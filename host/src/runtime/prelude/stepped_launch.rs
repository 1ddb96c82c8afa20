//! Launches a model that is cut. No one plan holds its step, so the host does the sink's work between runs.

use std::sync::Arc;

use crate::compile::check_flag;
use crate::device::containers::SwapBuffer;
use crate::error::{ErrorKind, Result, ensure};
use crate::runtime::sink::{check_element, is_set, pop, put};
use crate::runtime::{End, Executable, Launched, Sink};
use crate::tensor::{Tensor, Tensors};

impl Executable {
    pub(in crate::runtime) fn launch_stepped(&mut self, inputs: &Tensors) -> Result<Launched> {
        let outline = Arc::clone(&self.prelude.as_ref().expect("the model is cut").outline);
        let plain = Sink::new(1);
        let sink = outline.sink.as_ref().unwrap_or(&plain);
        let mut feed = sink.queue().map(SwapBuffer::new).transpose()?;
        let mut forwards =
            sink.queues.iter().map(|(_, queue)| SwapBuffer::new(queue)).collect::<Result<Vec<_>>>()?;
        let (mut inputs, fed_names) = (inputs.clone(), sink.feed.iter().flat_map(|(_, names)| names));

        for steps in 0..self.sink_size {
            if let Some(end) = pop(feed.as_mut(), sink.patience, || is_set(sink.stop.as_deref()))? {
                return Ok(Launched { steps, end });
            }
            for (name, tensor) in fed_names.clone().zip(feed.iter().flat_map(SwapBuffer::tensors)) {
                inputs.insert(name, tensor.copy_to_host()?);
            }
            match self.step(&inputs, sink, &mut forwards) {
                Ok(false) => (),
                Ok(true) => return Ok(Launched { steps: steps + 1, end: End::Done }),
                // The step has changed nothing, and has used up no batch.
                Err(error) if error.kind() == ErrorKind::Stopped && feed.is_none() => {
                    return Ok(Launched { steps, end: End::Stopped });
                }
                Err(error) => return Err(error.in_step(steps)),
            }
        }
        Ok(Launched { steps: self.sink_size, end: End::Limit })
    }

    /// Runs the model, passes its outputs on, and says whether the sink is done.
    fn step(&mut self, inputs: &Tensors, sink: &Sink, forwards: &mut [SwapBuffer]) -> Result<bool> {
        self.run(inputs)?;
        for (name, array) in &sink.arrays {
            let output = self.output(name)?;
            check_element(name, output.ty(), array)?;
            array.push(output.bytes())?;
        }
        for ((names, _), spare) in sink.queues.iter().zip(forwards) {
            for (name, staged) in names.iter().zip(spare.tensors()) {
                let output = self.output(name)?;
                ensure!(
                    output.ty() == staged.ty(),
                    "{name:?} is {}, but its queue holds {}",
                    output.ty(),
                    staged.ty()
                );
                staged.stage(output.bytes())?;
            }
            put(spare, sink.patience, || false)?;
        }
        let Some(name) = &sink.until else { return Ok(false) };
        let flag = self.output(name)?;
        check_flag(name, flag.ty()).map(|()| flag.bytes() != [0])
    }

    /// An output of the latest run, even one that has become state.
    fn output(&self, name: &str) -> Result<Tensor> {
        match self.updated_by(name) {
            Some(state) => state.copy_to_host(),
            None => Ok(self.results.tensors.get(name).expect("the sink was checked").clone()),
        }
    }
}
