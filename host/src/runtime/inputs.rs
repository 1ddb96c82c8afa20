//! A run's inputs, and whether a plan takes them.

use std::collections::HashSet;

use super::prelude::Values;
use super::{Input, Output};
use crate::error::{Result, ensure, invalid};
use crate::lower::Port;
use crate::passes::partition::Place;
use crate::tensor::Tensors;

/// A run's inputs, by name or in order.
#[derive(Clone, Copy)]
pub(super) enum RunInputs<'a> {
    Named(&'a Tensors),
    Listed(&'a [Input<'a>]),
    /// For a segment.
    Placed(&'a Values<'a>, &'a [Place]),
}

impl<'a> RunInputs<'a> {
    pub fn get(self, position: usize, name: &str) -> Option<Input<'a>> {
        match self {
            Self::Named(tensors) => tensors.get(name).map(Input::from),
            Self::Listed(inputs) => inputs.get(position).copied(),
            Self::Placed(values, places) => values.tensor(places.get(position)?),
        }
    }

    /// The inputs in the order of `ports`, which they fit.
    pub fn in_order(self, ports: &[Port]) -> impl Iterator<Item = Input<'a>> {
        ports.iter().enumerate().filter_map(move |(position, port)| self.get(position, &port.name))
    }

    /// Whether [`check`](Self::check) would succeed. Unlike a failure, this never allocates.
    pub fn fits(self, ports: &[Port]) -> bool {
        let fits = |(position, port): (usize, &Port)| {
            self.get(position, &port.name)
                .is_some_and(|input| input.fits(&port.ty) && has_pinned_values(&input, port))
        };
        self.len() == ports.len() && ports.iter().enumerate().all(fits)
    }

    pub fn check(self, ports: &[Port]) -> Result<()> {
        self.check_names(ports.iter().map(|port| &*port.name))?;
        for (input, port @ Port { name, ty, .. }) in self.in_order(ports).zip(ports) {
            input.check(name, ty)?;
            ensure!(
                has_pinned_values(&input, port),
                "the plan depends on the values of input {name:?}, which have changed; compile again for these"
            );
        }
        Ok(())
    }

    /// Fails unless these are just the inputs called `names`.
    pub fn check_names<'n>(self, mut names: impl ExactSizeIterator<Item = &'n str> + Clone) -> Result<()> {
        let Self::Named(tensors) = self else {
            ensure!(
                self.len() == names.len(),
                "the model takes {} input(s), not {}",
                names.len(),
                self.len()
            );
            return Ok(());
        };
        if tensors.len() == names.len() && names.clone().all(|name| tensors.get(name).is_some()) {
            return Ok(());
        }
        let known: HashSet<_> = names.clone().collect();
        for (given, _) in tensors.iter() {
            ensure!(
                known.contains(given),
                "{given:?} is not an input; the inputs are {:?}",
                Vec::from_iter(names)
            );
        }
        let missing = names.find(|name| tensors.get(name).is_none());
        Err(invalid!("the input {:?} is missing", missing.unwrap_or_default()))
    }

    fn len(self) -> usize {
        match self {
            Self::Named(tensors) => tensors.len(),
            Self::Listed(inputs) => inputs.len(),
            Self::Placed(_, places) => places.len(),
        }
    }
}

fn has_pinned_values(input: &Input<'_>, port: &Port) -> bool {
    port.pinned.as_ref().is_none_or(|values| values.bytes() == input.bytes())
}

pub(super) fn check_outputs(outputs: &[Output<'_>], ports: &[Port]) -> Result<()> {
    check_output_count(outputs.len(), ports)?;
    outputs.iter().zip(ports).try_for_each(|(output, port)| output.check(&port.name, &port.ty))
}

pub(super) fn check_output_count(count: usize, ports: &[Port]) -> Result<()> {
    ensure!(count == ports.len(), "the model gives {} output(s), not {count}", ports.len());
    Ok(())
}
