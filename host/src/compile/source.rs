//! What the plans for new shapes are made from.

use crate::error::Result;
use crate::frontend::Bindings;
use crate::ir::{Alias, Program};
use crate::passes::{SpecializeError, Specializer};

pub(crate) struct Source {
    pub specializer: Specializer,
    pub aliases: Vec<Alias>,
}

impl Source {
    pub fn specialize(&self, bindings: &Bindings<'_>) -> Result<Program, SpecializeError> {
        let mut program = self.specializer.specialize(bindings)?;
        program.aliases.clone_from(&self.aliases);
        Ok(program)
    }
}
