//! Our own kernels in a plan.

use anabranch_core::BufferId;

use super::driver::Call;
use crate::error::{Error, failure, invalid};
use crate::ir::bad_value;

pub(crate) enum Operation {
    /// Each access is of a whole buffer, which the call knows by the number that it had when it was lowered.
    Operator { call: Box<Call>, buffers: Vec<BufferId>, workspace: Option<usize> },
    /// Shows the host its one read: an int64 that is a bad value if any was. Operators have no way to fail.
    Report(Check),
}

/// What a reported value must be. Each allows 0.
#[derive(Clone, Copy)]
pub(crate) enum Check {
    /// Along an axis of this length, counting from either end.
    Index(i64),
    /// One of so many classes.
    Label(i64),
    /// How many divisors are zero.
    Divisor,
    /// How many values a chip that saturates has hidden, or is about to.
    Saturation { is_training: bool },
}

impl Check {
    pub fn fault(self, value: i64) -> Option<Error> {
        match self {
            Self::Index(len) => (!(-len..len).contains(&value)).then(|| bad_value::index(value, len)),
            Self::Label(classes) => {
                (!(0..classes).contains(&value)).then(|| bad_value::label(value, classes))
            }
            Self::Divisor => (value != 0).then(bad_value::divisor),
            Self::Saturation { is_training } => (value != 0).then(|| saturated(is_training)),
        }
    }
}

fn saturated(is_training: bool) -> Error {
    const CAUSE: &str = "a value is NaN or overflows, which this chip would turn into 0 or a large number";
    if is_training {
        failure!(Diverged, "{CAUSE}; check the data for NaNs, or lower the learning rate")
    } else {
        invalid!("{CAUSE}")
    }
}
