//! The library as an application uses it.

mod control_flow;
mod coverage;
mod draws;
mod element_types;
mod fusion;
mod generation;
mod layering;
mod manual;
mod memory;
mod operators;
mod parameters;
mod random_control;
mod ranks;
mod running;
mod segments;
mod simulation;
mod soundness;
mod subgraphs;
mod support;
mod training;
mod values;
