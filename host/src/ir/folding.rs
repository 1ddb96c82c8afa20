//! Constant folding, and the limits on it. A few bytes of a model can ask for any amount.

use smallvec::SmallVec;

use super::fold_cache::CacheUser;
use super::{Constant, Function, Op, ViewOp, reference};
use crate::error::{Result, ensure, unsupported};
use crate::limits::OPERATIONS_PER_FOLDED_BYTE;
use crate::tensor::{DType, Tensor, TensorType};

/// A folder that [leaves large folds](ConstantFolder::leaving_large) does no more arithmetic than this for each element
/// that it may make.
const OPERATIONS_PER_ELEMENT: u64 = 256;

/// Nor does it fill in a table, such as that of a Resize, of more elements than this.
const TABLE_ELEMENTS: usize = 1 << 22;

/// A half-precision constant of more elements than this stays so in memory. Biases and scales are smaller.
const WIDENED_ELEMENTS: usize = 1 << 12;

/// Evaluates the instructions of one program whose inputs are all constants.
#[derive(Clone, Debug)]
pub(crate) struct ConstantFolder {
    limit_bytes: u64,
    bytes_made: u64,
    operations_done: u64,
    max_elements: Option<usize>,
    cache: Option<CacheUser>,
}

impl ConstantFolder {
    /// Folds everything, and fails once that would make more than `limit_bytes` of constants in all.
    pub fn new(limit_bytes: u64) -> Self {
        Self { limit_bytes, bytes_made: 0, operations_done: 0, max_elements: None, cache: None }
    }

    /// Leaves a fold to the run if its result has more elements than this, or is slow to compute for that many.
    pub fn leaving_large(self, max_elements: usize) -> Self {
        Self { max_elements: Some(max_elements), ..self }
    }

    /// Shares what is folded from weights with the other programs of the same model.
    pub fn with_cache(self, cache: CacheUser) -> Self {
        Self { cache: Some(cache), ..self }
    }

    /// The result of `op`, which is of type `ty`, unless that is left to the run.
    pub(super) fn fold(
        &mut self,
        op: &Op,
        inputs: &[&Constant],
        ty: &TensorType,
    ) -> Result<Option<Constant>> {
        if matches!(op, Op::Quantized(op) if op.expands_weight(ty)) {
            return Ok(None);
        }
        if !matches!(op, Op::View(ViewOp::Reshape(_))) && !widens_weight(op, inputs[0]) {
            let types: SmallVec<[_; 4]> = inputs.iter().map(|input| input.ty()).collect();
            let operations = op.operations(&types, ty);
            let is_large =
                |max: usize| ty.elements() > max || operations / OPERATIONS_PER_ELEMENT > max as u64;
            if self.max_elements.is_some_and(is_large) {
                return Ok(None);
            }
            self.charge(ty, operations)?;
        }
        let folded = match &self.cache {
            None => evaluate(op, inputs, ty, Constant::new),
            Some(cache) if inputs.iter().any(|input| input.as_literal().is_none()) => {
                cache.get_or_fold(op, inputs, ty)
            }
            // What is made from shapes alone belongs to this program.
            Some(_) => evaluate(op, inputs, ty, Constant::literal),
        };
        folded.map(Some)
    }

    /// Fails unless there is room for a table that is about to be filled in.
    pub(super) fn reserve_table(&mut self, ty: &TensorType) -> Result<()> {
        if self.max_elements.is_some() && ty.elements() > TABLE_ELEMENTS {
            return Err(unsupported!("a table of {ty} is left to the run"));
        }
        self.charge(ty, ty.elements() as u64)
    }

    fn charge(&mut self, ty: &TensorType, operations: u64) -> Result<()> {
        let limit = self.limit_bytes;
        let bytes = self.bytes_made + ty.bytes() as u64;
        ensure!(
            bytes <= limit,
            "with {ty}, folding would make {bytes} bytes of constants, past the folding limit of {limit}"
        );
        let operations = self.operations_done.saturating_add(operations);
        let most = limit.saturating_mul(OPERATIONS_PER_FOLDED_BYTE);
        ensure!(
            operations <= most,
            "folding would take {operations} operations, and the folding limit of {limit} bytes allows {most}"
        );
        self.bytes_made = bytes;
        self.operations_done = operations;
        Ok(())
    }
}

fn widens_weight(op: &Op, input: &Constant) -> bool {
    matches!(op, Op::Map(Function::Cast(DType::F32)))
        && input.ty().dtype().is_half()
        && input.ty().elements() > WIDENED_ELEMENTS
        && input.as_literal().is_none()
}

/// The result of `op`, which is of type `ty`, as a constant from `wrap`. A reshape reads no elements, and so never
/// unpacks a weight.
pub(super) fn evaluate(
    op: &Op,
    inputs: &[&Constant],
    ty: &TensorType,
    wrap: fn(Tensor) -> Constant,
) -> Result<Constant> {
    if let Op::View(ViewOp::Reshape(_)) = op {
        return Ok(inputs[0].reshaped(ty));
    }
    if widens_weight(op, inputs[0]) {
        return Ok(inputs[0].widened());
    }
    let values: SmallVec<[Tensor; 4]> = inputs.iter().map(|input| input.values()).collect();
    let values: SmallVec<[&Tensor; 4]> = values.iter().collect();
    reference::evaluate(op, &values).map(wrap)
}
