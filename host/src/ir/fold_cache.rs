//! Shares the folds of weights between the programs of one model, so that a weight that an operator transposes or scales is
//! the same [`Constant`] at every shape, and is packed once.
//!
//! A fold is kept while the newest program makes it, or while a plan holds its result. One that depends on the shape,
//! such as a slice of a table of positions, therefore goes when its plan does.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex};

use foldhash::HashMap;

use super::folding::evaluate;
use super::{Constant, Op, Program};
use crate::error::Result;
use crate::sync::unpoisoned;
use crate::tensor::TensorType;

#[derive(Debug, Default)]
pub(crate) struct FoldCache(Arc<Mutex<Folds>>);

#[derive(Debug, Default)]
struct Folds {
    entries: HashMap<Fold, Entry>,
    /// How many programs have been begun.
    programs: u64,
}

#[derive(Clone, Debug)]
struct Fold {
    op: Op,
    inputs: Vec<Constant>,
    output: TensorType,
}

#[derive(Debug)]
struct Entry {
    result: Constant,
    /// The number of the program that made the fold.
    first_user: u64,
    /// The number of the newest program that has asked for it.
    last_user: u64,
}

/// One program's access to a [`FoldCache`].
#[derive(Clone, Debug)]
pub(crate) struct CacheUser {
    folds: Arc<Mutex<Folds>>,
    number: u64,
}

impl FoldCache {
    pub fn begin_program(&self) -> CacheUser {
        let mut folds = unpoisoned(self.0.lock());
        folds.programs += 1;
        CacheUser { folds: Arc::clone(&self.0), number: folds.programs }
    }

    /// Every constant that it keeps alive.
    pub fn constants(&self) -> Vec<Constant> {
        let folds = unpoisoned(self.0.lock());
        let held = folds.entries.iter().flat_map(|(fold, entry)| fold.inputs.iter().chain([&entry.result]));
        held.cloned().collect()
    }
}

impl CacheUser {
    pub(super) fn get_or_fold(&self, op: &Op, inputs: &[&Constant], ty: &TensorType) -> Result<Constant> {
        let fold =
            Fold { op: op.clone(), inputs: inputs.iter().copied().cloned().collect(), output: ty.clone() };
        // The lock is held while folding, so that two threads never both do it.
        let mut folds = unpoisoned(self.folds.lock());
        if let Some(entry) = folds.entries.get_mut(&fold) {
            entry.last_user = entry.last_user.max(self.number);
            return Ok(entry.result.clone());
        }
        let result = evaluate(op, inputs, ty, Constant::new)?;
        folds
            .entries
            .insert(fold, Entry { result: result.clone(), first_user: self.number, last_user: self.number });
        Ok(result)
    }

    /// Drops the folds that have gone out of use, and frees the elements of those that were only a means to others.
    pub fn finish(self, program: &Program) {
        let mut folds = unpoisoned(self.folds.lock());
        folds.entries.retain(|_, entry| entry.last_user >= self.number || entry.result.is_shared());

        let is_new = |entry: &Entry| entry.first_user == self.number && entry.result.as_literal().is_none();
        // By id, so that a fold comes after those that it reads.
        let mut unused: BTreeMap<_, _> = folds
            .entries
            .iter()
            .filter(|(_, entry)| is_new(entry))
            .map(|(fold, entry)| (entry.result.id(), (fold, &entry.result)))
            .collect();
        for constant in program.constants() {
            unused.remove(&constant.as_stored().owner().id());
        }
        for (fold, result) in unused.into_values() {
            let Fold { op, inputs, output } = fold.clone();
            result.release(&fold.inputs, move || {
                let again = evaluate(&op, &Vec::from_iter(&inputs), &output, Constant::new);
                again.expect("this fold has succeeded before").values()
            });
        }
    }
}

/// Weights are told apart by identity, and literals by value.
impl PartialEq for Fold {
    fn eq(&self, other: &Self) -> bool {
        let is_same = |(a, b): (&Constant, &Constant)| match (a.as_literal(), b.as_literal()) {
            (Some(a), Some(b)) => a.ty() == b.ty() && a.bytes() == b.bytes(),
            _ => a == b,
        };
        self.op == other.op
            && self.inputs.len() == other.inputs.len()
            && self.inputs.iter().zip(&other.inputs).all(is_same)
    }
}

/// An operator with a NaN among its attributes equals no other, so its fold is never found again, and is soon dropped.
impl Eq for Fold {}

impl Hash for Fold {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.op {
            // The many slices of one weight differ in nothing else.
            Op::View(view) => view.hash(state),
            op => std::mem::discriminant(op).hash(state),
        }
        for input in &self.inputs {
            match input.as_literal() {
                Some(tensor) => state.write(tensor.bytes()),
                None => state.write_u64(input.id()),
            }
        }
    }
}
