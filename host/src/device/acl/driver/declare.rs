//! The macros behind `table`. In tests they also say how each entry is written in C.

macro_rules! opaque {
    ($($name:ident)*) => {$(
        #[repr(C)]
        pub struct $name([u8; 0]);

        #[cfg(test)]
        super::abi::c_types!($name => stringify!($name));
    )*};
}

/// Makes a struct of pointers for each group. A group is found whole or not at all.
macro_rules! functions {
    ($($(#[$doc:meta])* $group:ident { $($name:ident($($parameter:ty),*) -> $result:ty;)* })*) => {$(
        $(#[$doc])*
        pub struct $group {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl $group {
            pub(super) fn find(libraries: &super::loading::Libraries) -> $crate::error::Result<Self> {
                // SAFETY: these are the types that `abi` checks.
                Ok(unsafe { Self { $($name: libraries.symbol(stringify!($name))?.cast(),)* } })
            }
        })*

        /// Each function's group and name, and the type of a pointer to it.
        #[cfg(test)]
        pub(super) fn prototypes() -> Vec<(&'static str, &'static str, String)> {
            use super::abi::{CType, pointer_to};
            vec![$($((stringify!($group), stringify!($name), pointer_to(<$result>::c(), &[$(<$parameter>::c()),*])),)*)*]
        }
    };
}

/// They are bound as integers, since releases add values.
macro_rules! enums {
    ($($type:ident { $($name:ident = $value:literal),* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        pub struct $type(pub i32);

        $(pub const $name: $type = $type($value);)*

        #[cfg(test)]
        super::abi::c_types!($type => stringify!($type));)*

        #[cfg(test)]
        pub(super) const ENUMS: &[(&str, &[(&str, i32)])] = &[$((stringify!($type), &[$((stringify!($name), $name.0)),*])),*];
    };
}

macro_rules! constants {
    ($($name:ident: $type:ty = $value:literal;)*) => {
        $(pub const $name: $type = $value;)*

        #[cfg(test)]
        pub(super) const CONSTANTS: &[(&str, u64)] = &[$((stringify!($name), $name as u64)),*];
    };
}

macro_rules! errors {
    ($($name:ident = $value:literal,)*) => {
        $(pub const $name: Status = $value;)*

        pub(super) const ERRORS: &[(&str, Status)] = &[$((stringify!($name), $name)),*];
    };
}

pub(super) use constants;
pub(super) use enums;
pub(super) use errors;
pub(super) use functions;
pub(super) use opaque;
