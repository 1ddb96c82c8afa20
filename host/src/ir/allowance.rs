//! How much folding may still do. A few bytes of a model can ask for any amount.

use crate::error::{Result, ensure};
use crate::limits::OPERATIONS_PER_FOLDED_BYTE;
use crate::tensor::TensorType;

#[derive(Debug)]
pub(crate) struct Allowance {
    limit_bytes: u64,
    bytes: u64,
    operations: u64,
}

impl Allowance {
    pub fn new(limit_bytes: u64) -> Self {
        Self { limit_bytes, bytes: 0, operations: 0 }
    }

    /// Pays for a constant that is about to be made.
    pub fn spend(&mut self, ty: &TensorType, operations: u64) -> Result<()> {
        let (bytes, limit) = (self.bytes + ty.bytes() as u64, self.limit_bytes);
        ensure!(
            bytes <= limit,
            "with {ty}, folding would make {bytes} bytes of constants, past the folding limit of {limit}"
        );
        let (operations, most) =
            (self.operations.saturating_add(operations), limit.saturating_mul(OPERATIONS_PER_FOLDED_BYTE));
        ensure!(
            operations <= most,
            "folding would take {operations} operations, and the folding limit of {limit} bytes allows {most}"
        );
        (self.bytes, self.operations) = (bytes, operations);
        Ok(())
    }
}
