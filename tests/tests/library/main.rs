//! The library as an application uses it.

mod fusion;
mod manual;
mod operators;
mod ranks;
mod running;
mod simulation;
mod support;
mod training;
