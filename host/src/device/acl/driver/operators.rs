//! The bindings of the operators' first phases.

use std::ptr::null_mut;

use super::arguments::{Argument, CallDescriptors};
use super::table::{Status, aclOpExecutor};
use crate::device::library::Symbol;
use crate::error::Result;
use crate::targets::acl::{Call, DataType, IntArray, NoTensor, Scalar, TensorDesc, with_operators};

macro_rules! define_bindings {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        #[cfg(test)]
        pub(super) const NAMES: &[&str] = &[$(concat!("aclnn", stringify!($name))),*];

        /// Returns the status, the size of the workspace, and an executor that is good for one use.
        ///
        /// # Safety
        ///
        /// `symbol` is the first phase of the call's operator, and `descriptors` outlives the executor.
        pub(super) unsafe fn first_phase(
            call: &Call,
            symbol: Symbol,
            descriptors: &mut CallDescriptors<'_>,
        ) -> Result<(Status, u64, *mut aclOpExecutor)> {
            let (mut bytes, mut executor) = (0, null_mut());
            let status = match call {
                $(Call::$name($($argument),*) => {
                    type FirstPhase =
                        unsafe extern "C" fn($(<$type as Argument>::Passed,)* *mut u64, *mut *mut aclOpExecutor) -> Status;
                    $(let $argument = $argument.pass(descriptors)?;)*
                    // SAFETY: this is its type in Huawei's headers.
                    unsafe { symbol.cast::<FirstPhase>()($($argument,)* &mut bytes, &mut executor) }
                })*
            };
            Ok((status, bytes, executor))
        }
    };
}

with_operators!(define_bindings);
