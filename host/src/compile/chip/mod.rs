//! Compiles a model to source for a microcontroller: layers, then bands of their rows, a proved plan, and tables.

mod bands;
mod output;
mod planning;
mod search;
mod source;
mod stages;
mod tables;

use std::fmt;
use std::path::PathBuf;

use tables::Tables;

use crate::error::{Result, invalid};
use crate::frontend::{Bindings, Model};
use crate::passes::{Specializer, SpecializerOptions};
use crate::targets::micro::{self, Chip};
use crate::targets::name_operators;

/// How to [compile a model for a chip](Model::compile_for).
#[derive(Clone, Debug)]
#[must_use]
pub struct ChipOptions {
    chip: Chip,
    name: String,
    memory_limit: Option<u64>,
    regions: Vec<(String, u64)>,
    dims: Vec<(String, usize)>,
    micro_folder: Option<PathBuf>,
}

impl ChipOptions {
    /// One arena, and the name `model`.
    pub fn new(chip: Chip) -> Self {
        let name = "model".to_owned();
        Self { chip, name, memory_limit: None, regions: Vec::new(), dims: Vec::new(), micro_folder: None }
    }

    /// Names the crate, its files and its C functions. Any text will do: it is made an identifier.
    pub fn name(self, name: &str) -> Self {
        Self { name: source::identifier(name), ..self }
    }

    /// Takes the fastest plan whose arena has at most so many bytes. With no limit, the compiler gives up a hundredth of
    /// the speed wherever that saves eight hundredths of the arena.
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Adds a memory region, in which the model takes an arena of its own. Those that are added first are filled first.
    pub fn region(mut self, name: &str, capacity_bytes: u64) -> Self {
        self.regions.push((name.to_owned(), capacity_bytes));
        self
    }

    /// The length of a symbolic dimension.
    pub fn dim(mut self, name: &str, len: usize) -> Self {
        self.dims.push((name.to_owned(), len));
        self
    }

    /// Where the written crate finds `anabranch-micro`: an absolute path, or one from the crate's folder. By default
    /// it is the source that this library was built with.
    pub fn micro_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { micro_folder: Some(folder.into()), ..self }
    }
}

/// A model with a proved plan for a chip, to be written as source.
pub struct ChipModel {
    options: ChipOptions,
    tables: Tables,
    estimated_instructions: u64,
}

impl Model {
    /// Compiles it for a microcontroller. One error lists all that the chip's kernels lack.
    ///
    /// ```no_run
    /// // build.rs
    /// use anabranch::{Chip, ChipOptions, Model};
    ///
    /// println!("cargo::rerun-if-changed=keywords.tflite");
    /// let options = ChipOptions::new(Chip::CortexM4).name("keywords");
    /// Model::load("keywords.tflite")?.compile_for(&options)?.write_module(std::env::var("OUT_DIR")?)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn compile_for(&self, options: &ChipOptions) -> Result<ChipModel> {
        let for_chip = SpecializerOptions { fuses: true, is_for_chip: true, ..Default::default() };
        let specializer = Specializer::new(self.clone(), for_chip)?;
        let bindings = Bindings { dims: &options.dims, examples: Vec::new() };
        if let unbound @ [first, ..] = &specializer.unbound_dims(&bindings)?[..] {
            return Err(invalid!(
                "the dimensions {unbound:?} are unbound: give their lengths, as with --dim {first:?}=1"
            ));
        }
        let program = specializer.specialize(&bindings)?;
        let network = micro::lower(&program, options.chip).map_err(|error| name_operators(error, self))?;
        let planned = planning::plan(&network, options)?;
        let tables = Tables::new(network, &planned, |name| self.port_quantization(name));
        Ok(ChipModel { options: options.clone(), tables, estimated_instructions: planned.bands.cost() })
    }
}

impl ChipModel {
    /// The name of its crate and files.
    pub fn name(&self) -> &str {
        &self.options.name
    }

    /// All the RAM that it needs but for the stack. The inputs and outputs lie within it.
    pub fn arena_bytes(&self) -> u64 {
        self.tables.arena_bytes.iter().sum()
    }

    /// The size of the arena in each [region](ChipOptions::region), or of the only one.
    pub fn region_bytes(&self) -> &[u64] {
        &self.tables.arena_bytes
    }

    /// The weights and other constants, as they are packed for the kernels.
    pub fn weight_bytes(&self) -> u64 {
        self.tables.constants.len() as u64
    }

    /// All the flash that it needs but for the kernels' code: the weights, and the tables of the plan.
    pub fn flash_bytes(&self) -> u64 {
        self.tables.flash_bytes() as u64
    }

    /// The number of layers.
    pub fn layers(&self) -> usize {
        self.tables.layers.len()
    }

    /// The number of kernels that an inference runs, each on a band of one layer's rows.
    pub fn kernels(&self) -> usize {
        self.tables.calls.len()
    }

    /// About how many instructions an inference takes.
    pub fn estimated_instructions(&self) -> u64 {
        self.estimated_instructions
    }
}

impl fmt::Debug for ChipModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut summary = f.debug_struct("ChipModel");
        summary
            .field("options", &self.options)
            .field("arena_bytes", &self.arena_bytes())
            .finish_non_exhaustive()
    }
}
