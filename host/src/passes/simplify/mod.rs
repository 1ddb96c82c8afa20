//! The rewrites of a model's nodes, which need no shape. Compiling does them once, however many shapes it then meets,
//! and an export does the same ones. The result is still all ONNX's own operators.

mod affine;
mod copies;
mod fold;
mod gemm;
mod product;
mod tied;
mod uses;

use std::collections::{HashMap, HashSet};

use crate::error::{Result, ensure};
use crate::frontend::onnx::facts::Facts;
use crate::frontend::{Dim, Model, Provenance};
use crate::ir::{ConstantFolder, Program};
use uses::Uses;

/// Simplifies a model that is about to be compiled, and returns `folder` with what that has spent of its limits.
///
/// Dead nodes stay, so that a bad one is still reported. Each program drops its own dead instructions.
pub(super) fn for_compiling(
    model: &mut Model,
    folder: ConstantFolder,
    fuses: bool,
) -> Result<ConstantFolder> {
    // A training step has spelt its rules out by now, and nothing will be trained or exported from this model.
    model.provenance = Provenance::default();
    if fuses && model.objective.is_none() {
        tied::bypass_transposes(model);
    }
    let mut program = Program::new(folder);
    let facts = Facts::of_weights(model, &mut program)?;
    copies::remove(model, &facts);
    fold::into_weights(model, &facts, |_| true);
    if fuses {
        affine::fold_into_products(model, &mut program)?;
    }
    let mut weights = std::mem::take(&mut model.weights);
    let uses = Uses::of(model);
    weights.retain(|(name, _)| uses.is_used(name));
    model.weights = weights;
    Ok(program.folder)
}

impl Model {
    /// An equivalent model with its constants folded, and fused where ONNX has an operator for the result.
    /// It has the same inputs and outputs, and a weight whose values stay keeps its name.
    ///
    /// ```
    /// # std::env::set_current_dir("..").unwrap();
    /// let model = anabranch::Model::load("examples/digits/digits.onnx")?;
    /// let onnx = model.with_dims(&[("batch", 1)])?.simplified()?.to_onnx()?;
    /// # Ok::<(), anabranch::Error>(())
    /// ```
    pub fn simplified(&self) -> Result<Self> {
        // Otherwise parameters that only happen to be equal would become one.
        let mut model = if self.dialect.is_from_pytorch { self.restored() } else { self.clone() };
        let facts = model.fold_for_export(false)?;
        gemm::fuse(&mut model, &facts);
        model.prune();
        affine::fold_into_products(&mut model, &mut Program::new(ConstantFolder::new(u64::MAX)))?;
        model.prune();
        Ok(model)
    }

    /// As [`simplified`](Self::simplified), but whatever might train stays as it is, so the result trains as this does.
    #[doc(hidden)]
    pub fn simplified_for_training(&self) -> Result<Self> {
        let mut model = self.restored();
        model.fold_for_export(true)?;
        Ok(model)
    }

    /// Drops what is dead or only copies, folds what is known, and returns the facts of what is left.
    fn fold_for_export(&mut self, keeps_parameters: bool) -> Result<Facts> {
        self.prune();
        self.check_exportable()?;
        let facts = Facts::of(self)?;
        // Copies go first, or folding would store a weight again for each copy of it.
        copies::remove(self, &facts);
        fold::for_export(self, &facts, keeps_parameters);
        self.prune();
        Ok(facts)
    }

    /// The model with these symbolic dimensions fixed to these lengths. Any others stay symbolic.
    pub fn with_dims(&self, dims: &[(&str, usize)]) -> Result<Self> {
        let mut lengths = HashMap::new();
        for &(name, len) in dims {
            let first = *lengths.entry(name).or_insert(len);
            ensure!(first == len, "dimension {name:?} is given as both {first} and {len}");
        }
        let (mut model, mut found) = (self.clone(), HashSet::new());
        for dim in model.inputs.iter_mut().flat_map(|input| input.dims.iter_mut().flatten()) {
            if let Dim::Symbol(symbol) = dim
                && let Some((&name, &len)) = lengths.get_key_value(symbol.as_str())
            {
                found.insert(name);
                *dim = Dim::Fixed(len);
            }
        }
        for (name, _) in dims {
            ensure!(found.contains(name), "no input has a dimension named {name:?}");
        }
        Ok(model)
    }
}
