//! The library as an application uses it.

mod fusion;
mod operators;
mod porting;
mod ranks;
mod running;
mod simulation;
mod support;
mod training;
