//! The library as an application uses it.

mod coverage;
mod element_types;
mod fusion;
mod layering;
mod manual;
mod memory;
mod operators;
mod parameters;
mod ranks;
mod running;
mod simulation;
mod soundness;
mod support;
mod training;
mod values;
