//! What one plan takes and gives.

use std::collections::HashSet;

use super::{Input, Output};
use crate::error::{Result, ensure, invalid};
use crate::tensor::{Tensor, TensorType, Tensors};

pub(crate) type Ports = Vec<(String, TensorType)>;

#[derive(Default)]
pub(crate) struct Signature {
    pub inputs: Ports,
    pub outputs: Ports,
    /// The inputs that a shape depends on, with the only values that they may have.
    pub pinned: Tensors,
}

/// A run's inputs, by name or in order.
#[derive(Clone, Copy)]
pub(crate) enum Given<'a> {
    Named(&'a Tensors),
    Listed(&'a [Input<'a>]),
}

impl<'a> Given<'a> {
    pub fn get(self, position: usize, name: &str) -> Option<Input<'a>> {
        match self {
            Self::Named(tensors) => tensors.get(name).map(Input::from),
            Self::Listed(inputs) => inputs.get(position).copied(),
        }
    }

    fn len(self) -> usize {
        match self {
            Self::Named(tensors) => tensors.len(),
            Self::Listed(inputs) => inputs.len(),
        }
    }

    /// Fails unless these are just the inputs called `names`.
    pub fn check_names<'n>(self, names: impl ExactSizeIterator<Item = &'n String> + Clone) -> Result<()> {
        let Self::Named(tensors) = self else {
            ensure!(
                self.len() == names.len(),
                "the model takes {} input(s), not {}",
                names.len(),
                self.len()
            );
            return Ok(());
        };
        let known: HashSet<_> = names.clone().map(String::as_str).collect();
        for (given, _) in tensors.iter() {
            ensure!(
                known.contains(given),
                "{given:?} is not an input; the inputs are {:?}",
                names.collect::<Vec<_>>()
            );
        }
        let missing = names.into_iter().find(|name| tensors.get(name).is_none());
        missing.map_or(Ok(()), |name| Err(invalid!("the input {name:?} is missing")))
    }
}

impl Signature {
    /// Whether [`check_inputs`](Self::check_inputs) would succeed. Unlike a failure, this never allocates.
    pub fn accepts(&self, given: Given<'_>) -> bool {
        let fits = |(position, (name, ty)): (usize, &(String, TensorType))| {
            given.get(position, name).is_some_and(|input| input.fits(ty) && self.has_values_for(name, &input))
        };
        given.len() == self.inputs.len() && self.inputs.iter().enumerate().all(fits)
    }

    pub fn check_inputs(&self, given: Given<'_>) -> Result<()> {
        given.check_names(self.inputs.iter().map(|(name, _)| name))?;
        for (input, (name, ty)) in self.in_order(given).zip(&self.inputs) {
            input.check(name, ty)?;
            ensure!(
                self.has_values_for(name, &input),
                "the plan depends on the values of input {name:?}, which have changed; compile again for these"
            );
        }
        Ok(())
    }

    pub fn check_outputs(&self, outputs: &[Output<'_>]) -> Result<()> {
        ensure!(
            outputs.len() == self.outputs.len(),
            "the model gives {} output(s), not {}",
            self.outputs.len(),
            outputs.len()
        );
        outputs.iter().zip(&self.outputs).try_for_each(|(output, (name, ty))| output.check(name, ty))
    }

    pub fn in_order<'a>(&self, given: Given<'a>) -> impl Iterator<Item = Input<'a>> {
        self.inputs.iter().enumerate().filter_map(move |(position, (name, _))| given.get(position, name))
    }

    pub fn zeroed_outputs(&self) -> Result<Tensors> {
        self.outputs.iter().map(|(name, ty)| Ok((name, Tensor::zeros(ty)?))).collect()
    }

    fn has_values_for(&self, name: &str, input: &Input<'_>) -> bool {
        self.pinned.get(name).is_none_or(|values| values.bytes() == input.bytes())
    }
}

/// The position of the input or output called `name`.
pub(crate) fn position_in(ports: &Ports, what: &str, name: &str) -> Result<usize> {
    ports.iter().position(|(other, _)| other == name).ok_or_else(|| {
        invalid!(
            "there is no {what} {name:?} to use; there are {:?}",
            ports.iter().map(|(name, _)| name).collect::<Vec<_>>()
        )
    })
}
