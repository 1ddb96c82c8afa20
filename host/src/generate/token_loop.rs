//! The sunk loop that decodes, and the queue through which its tokens reach the caller.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::engine::{OnToken, Request};
use crate::device::Device;
use crate::device::containers::{SwapBuffer, TensorQueue};
use crate::error::{ErrorKind, Result, catching_panics, failure};
use crate::ir::Sampling;
use crate::passes::decoder::Decoder;
use crate::passes::decoder::graphs::{CHOSEN, END_TOKENS, IS_END, SAMPLING};
use crate::runtime::{CompileOptions, Executable, SharedState, Sink};
use crate::tensor::{DType, Tensor, TensorType, Tensors};

/// How many tokens the loop may be ahead of a slow caller.
const QUEUED_TOKENS: usize = 64;

/// Stands in the place of an end token that is ignored.
const NO_TOKEN: i64 = -1;

pub(super) struct TokenLoop {
    pub executable: Executable,
    outlet: Outlet,
    inputs: Tensors,
    /// There is at least one, so that the input is not empty.
    end_tokens: Vec<i64>,
}

/// The caller's end of the queue.
struct Outlet {
    buffer: SwapBuffer,
    /// Ends the launch.
    halt: Arc<AtomicBool>,
}

impl Outlet {
    fn new(device: &Device) -> Result<Self> {
        let queue = TensorQueue::new(device, &[TensorType::new(DType::I64, [1, 1])?], QUEUED_TOKENS)?;
        Ok(Self { buffer: SwapBuffer::new(&queue)?, halt: Arc::default() })
    }

    /// Each step needs the token of the one before, so a size of 1 spares the search for a plan whose steps overlap.
    fn sink(&self) -> Sink {
        Sink::new(1).forward(&[CHOSEN], self.buffer.queue()).until(IS_END).stop_when(Arc::clone(&self.halt))
    }

    /// Sleeps until there is a token, or the break that follows the launch.
    fn next(&mut self) -> Result<Option<u32>> {
        match self.buffer.pop(None) {
            Err(error) if error.kind() == ErrorKind::EndOfData => return Ok(None),
            popped => popped?,
        }
        let mut token = [0; size_of::<i64>()];
        self.buffer.tensors()[0].read_into(&mut token)?;
        Ok(Some(i64::from_ne_bytes(token) as u32))
    }
}

/// The tokens of one launch. Dropping it ends the launch and empties the queue, even if the caller has panicked.
struct Tokens<'a> {
    outlet: &'a mut Outlet,
    has_ended: bool,
}

impl Tokens<'_> {
    fn deliver(mut self, on_token: OnToken<'_>) -> Result<()> {
        while let Some(token) = self.outlet.next()? {
            if on_token(token).is_break() {
                return Ok(());
            }
        }
        self.has_ended = true;
        Ok(())
    }
}

impl Drop for Tokens<'_> {
    fn drop(&mut self) {
        self.outlet.halt.store(true, Ordering::Relaxed);
        while !self.has_ended && matches!(self.outlet.next(), Ok(Some(_))) {}
    }
}

impl TokenLoop {
    pub fn new(
        decoder: &Decoder,
        options: &CompileOptions,
        device: &Device,
        end_tokens: &[u32],
    ) -> Result<Self> {
        let end_tokens: Vec<_> = end_tokens.iter().map(|&token| token.into()).chain([NO_TOKEN]).collect();
        let (graph, outlet) = (decoder.step_graph(end_tokens.len())?, Outlet::new(device)?);
        let options = options.clone().sharing_state(graph.aliases).sink(outlet.sink()).plan_cache(0);
        let sampling = Tensor::vector(vec![0i64; Sampling::WORDS])?;
        let inputs = [(SAMPLING, sampling), (END_TOKENS, Tensor::vector(end_tokens.clone())?)].into();
        Ok(Self { executable: graph.model.compile(&options)?, outlet, inputs, end_tokens })
    }

    pub fn fork(&self) -> Result<Self> {
        let outlet = Outlet::new(self.executable.device())?;
        let executable = self.executable.fork_with_sink(Some(outlet.sink()))?;
        Ok(Self { executable, outlet, inputs: self.inputs.clone(), end_tokens: self.end_tokens.clone() })
    }

    /// Decodes in one launch, from the span and the token in `state`. Another thread makes that, and so is stream 0,
    /// while the caller's sleeps between tokens.
    pub fn run(&mut self, state: &mut SharedState, request: Request, on_token: OnToken<'_>) -> Result<()> {
        let Self { executable, outlet, inputs, end_tokens } = self;
        input(inputs, SAMPLING)?.copy_from_slice(&request.sampling);
        let ends = input(inputs, END_TOKENS)?;
        if request.ignores_end {
            ends.fill(NO_TOKEN);
        } else {
            ends.copy_from_slice(end_tokens);
        }
        executable.set_sink_size(request.tokens as u32)?;
        outlet.halt.store(false, Ordering::Relaxed);

        let queue = outlet.buffer.queue().clone();
        let launch = move || {
            let launched = catching_panics(|| state.lend(executable, |executable| executable.launch(inputs)));
            launched.and(queue.put_break(None))
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().name("anabranch".to_owned()).spawn_scoped(scope, launch);
            let thread = thread
                .map_err(|cause| failure!(Device, "no thread to decode on: {cause}").with_source(cause))?;
            let delivered = Tokens { outlet, has_ended: false }.deliver(on_token);
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(delivered)
        })
    }
}

fn input<'a>(inputs: &'a mut Tensors, name: &str) -> Result<&'a mut [i64]> {
    inputs.get_mut(name).expect("the loop has that input").values_mut()
}
