//! Runs a model as it was written, with a plan for each length and a past that the host hands on. That is slow, and
//! serves the models of which no decoder can be made.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::GeneratorOptions;
use super::engine::{Engine, OnLogits, OnToken, Request, check_not_stopped};
use crate::error::{Context, Error, Result, ensure};
use crate::frontend::Model;
use crate::ir::{Op, reference};
use crate::passes::decoder::{Ports, past_type, vocabulary_of};
use crate::report::Trace;
use crate::runtime::{Executable, MemorySizes};
use crate::tensor::{DType, Tensor, Tensors};

pub(super) struct Growing {
    setup: Arc<Setup>,
    executable: Executable,
    vocabulary: usize,
    /// The past inputs for the first `cached` tokens of the text.
    pasts: Tensors,
    cached: usize,
}

struct Setup {
    ports: Ports,
    capacity: usize,
    end_tokens: Vec<u32>,
    cause: String,
}

impl Growing {
    /// `cause` is why there is no decoder.
    pub fn new(model: &Model, ports: Ports, options: &GeneratorOptions, cause: &Error) -> Result<Self> {
        let (capacity, end_tokens) = (options.capacity, options.end_tokens.clone());
        let setup = Arc::new(Setup { ports, capacity, end_tokens, cause: cause.to_string() });
        let executable = model.compile(&options.compile_options().plan_cache(1))?;
        let mut engine = Self { setup, executable, vocabulary: 0, pasts: Tensors::new(), cached: 0 };
        engine.vocabulary = vocabulary_of(engine.step(&[0]).context(|| "a first token")?.ty(), 1)?;
        engine.cached = 0;
        Ok(engine)
    }

    /// Runs the `tokens` that follow those that are cached, and returns the logits as float32.
    fn step(&mut self, tokens: &[u32]) -> Result<Tensor> {
        let ports = &self.setup.ports;
        let (past, mut inputs) = (std::mem::take(&mut self.cached), std::mem::take(&mut self.pasts));
        for input in ports.pasts.iter().filter(|_| past == 0) {
            inputs.insert(input.name(), Tensor::zeros(&past_type(input, 0)?)?);
        }
        let ty = ports.tokens_type(tokens.len())?;
        inputs.insert(
            ports.tokens.name(),
            Tensor::from_fn(ty.shape(), |at| i64::from(tokens[at]))?.cast(ty.dtype())?,
        );
        for (input, role) in &ports.derived {
            inputs.insert(input.name(), role.value(input, past, tokens.len())?);
        }
        let outputs = self.executable.run(&inputs)?;
        let output = |name: &str| outputs.get(name).expect("the model has that output");
        self.pasts = ports
            .pasts
            .iter()
            .zip(&ports.presents)
            .map(|(past, name)| (past.name(), output(name).clone()))
            .collect();
        self.cached = past + tokens.len();
        output(&ports.logits).cast(DType::F32)
    }

    /// Runs the rest of `text`, and returns the logits of its last token. A prompt runs whole if the model takes that.
    fn catch_up(&mut self, text: &[u32]) -> Result<Tensor> {
        let takes_one_token = self.setup.ports.takes_one_token() || self.setup.ports.may_need_one_token;
        // Some graphs are right for several tokens only where there is no past.
        if self.cached + 1 != text.len() && !(takes_one_token && self.cached < text.len()) {
            self.cached = 0;
        }
        loop {
            let rows = self.cached..if takes_one_token { self.cached + 1 } else { text.len() };
            let logits = self.step(&text[rows.clone()])?;
            ensure!(vocabulary_of(logits.ty(), rows.len())? == self.vocabulary, "the vocabulary changes");
            if self.cached == text.len() {
                let logits = logits.values::<f32>()?;
                return Tensor::vector(logits[logits.len() - self.vocabulary..].to_vec());
            }
        }
    }
}

impl Engine for Growing {
    fn capacity(&self) -> usize {
        self.setup.capacity
    }

    fn vocabulary(&self) -> usize {
        self.vocabulary
    }

    fn fallback(&self) -> Option<&str> {
        Some(&self.setup.cause)
    }

    /// A prompt waits for the first step, so that the model sees it whole.
    fn feed(
        &mut self,
        text: &[u32],
        known: usize,
        on_logits: Option<OnLogits<'_>>,
        stop: &AtomicBool,
    ) -> Result<()> {
        let Some(on_logits) = on_logits else { return check_not_stopped(stop) };
        for last in known..text.len() {
            check_not_stopped(stop)?;
            on_logits(self.catch_up(&text[..=last])?.values()?);
        }
        Ok(())
    }

    fn decode(&mut self, text: &[u32], request: Request, on_token: OnToken<'_>) -> Result<()> {
        let (mut text, sampling) = (text.to_vec(), Tensor::vector(request.sampling.to_vec())?);
        for _ in 0..request.tokens {
            let (logits, position) = (self.catch_up(&text)?, Tensor::scalar(text.len() as i64));
            let token =
                reference::evaluate(&Op::NextToken, &[&logits, &sampling, &position])?.integers()?[0] as u32;
            text.push(token);
            if on_token(token).is_break() || (!request.ignores_end && self.setup.end_tokens.contains(&token))
            {
                break;
            }
        }
        Ok(())
    }

    /// A past may have lost its first tokens to a window, so it is computed again and not cut.
    fn truncate(&mut self, len: usize) {
        if len < self.cached {
            self.cached = 0;
        }
    }

    fn fork(&self, _: usize) -> Result<Box<dyn Engine>> {
        let (setup, executable) = (Arc::clone(&self.setup), self.executable.fork()?);
        Ok(Box::new(Self { setup, executable, pasts: self.pasts.clone(), ..*self }))
    }

    fn executable(&self) -> &Executable {
        &self.executable
    }

    fn start_trace(&mut self) {
        self.executable.start_trace();
    }

    fn take_trace(&mut self) -> Trace {
        self.executable.take_trace()
    }

    fn memory(&self) -> MemorySizes {
        self.executable.memory()
    }
}
