//! Compiling with dimensions left open. A plan for made-up lengths checks the model and packs its weights.

use super::compile::{FirstPlan, Setup};
use crate::compile::{PlanKind, Planning, Source};
use crate::error::{Error, ErrorKind, Result};
use crate::frontend::{Bindings, Dim, ModelInput};
use crate::lower::LoweredProgram;
use crate::passes::SpecializeError;

/// The lengths to try in turn, for an input's first axis and for any other: text or a small image, a larger one,
/// anything that broadcasts, and sound.
pub(super) const TRIALS: [[usize; 2]; 5] = [[1, 64], [1, 224], [1, 1], [1, 4096], [4096, 4096]];

impl Setup {
    /// The first plan for a model that `bindings` say too little about. `None` if the compilation cannot wait for a run.
    pub fn trial(&self, source: &Source, bindings: &Bindings<'_>) -> Result<Option<FirstPlan>> {
        let (inputs, open) = (source.specializer.inputs(), source.specializer.unbound_dims(bindings)?);
        let is_open = |dim: &Dim| matches!(dim, Dim::Symbol(name) if open.contains(&name.as_str()));
        let is_open_state = |input: &ModelInput| {
            source.aliases.iter().any(|alias| alias.input == input.name())
                && input.dims().unwrap_or_default().iter().any(is_open)
        };
        if self.options.further_plans == Some(0)
            || self.attached_sink().is_some()
            || inputs.iter().any(is_open_state)
        {
            return Ok(None);
        }
        let is_leading = |name: &str| {
            let mut firsts = inputs.iter().filter_map(|input| input.dims()?.first());
            firsts.any(|dim| matches!(dim, Dim::Symbol(first) if first == name))
        };
        let mut refusals = Vec::<Error>::new();
        for [leading, other] in TRIALS {
            let made_up =
                open.iter().map(|&name| (name.to_owned(), if is_leading(name) { leading } else { other }));
            let dims: Vec<_> = bindings.dims.iter().cloned().chain(made_up).collect();
            let program = match source.specialize(&Bindings { dims: &dims, ..bindings.clone() }) {
                Ok(program) => program,
                Err(SpecializeError::NeedsValues(_)) => break,
                Err(SpecializeError::Failed(error)) => {
                    refusals.extend((error.kind() == ErrorKind::Unsupported).then_some(error));
                    continue;
                }
            };
            match self.first_plan(self.target.lower(&program, self.streams)?, self.streams, PlanKind::Trial) {
                Err(error) if error.kind() == ErrorKind::DoesNotFit => (),
                plan => return plan.map(Some),
            }
        }
        // A refusal that is the same at two lengths is no matter of shapes.
        if let Some(pair) = refusals.windows(2).find(|pair| pair[0].to_string() == pair[1].to_string()) {
            return Err(pair[0].clone());
        }
        // Only a plan tells the types of the state.
        source.aliases.is_empty().then(|| self.empty_plan()).transpose()
    }

    pub fn empty_plan(&self) -> Result<FirstPlan> {
        let planning = self.options.planning(&self.device, &self.target, 1, PlanKind::Trial)?;
        let compiled =
            Planning { steps: 1, trace_points: None, ..planning }.plan(LoweredProgram::new(1, 0))?;
        Ok(FirstPlan { compiled, kind: PlanKind::Trial, sink_ports: None })
    }
}
