//! What a program can be compiled for.

pub(crate) mod acl;
pub(crate) mod cpu;
pub(crate) mod cuda;
pub(crate) mod reference;
