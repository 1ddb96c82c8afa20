//! What the plans for new shapes are made from.

use crate::error::Result;
use crate::frontend::{Bindings, Model};
use crate::ir::{Alias, Program};

pub(crate) struct Source {
    pub model: Model,
    pub bindings: Bindings,
    pub fuses: bool,
    pub aliases: Vec<Alias>,
}

impl Source {
    pub fn specialize(&self, bindings: &Bindings) -> Result<Program> {
        let mut program = self.model.specialize(bindings, self.fuses)?;
        program.aliases.clone_from(&self.aliases);
        Ok(program)
    }
}
