//! What every device must do. Each test is written once, and `on_every_device!` runs it on each.

mod arrays;
mod custom;
mod eager;
mod events;
mod executor;
mod failures;
mod isolation;
mod kernels;
mod loops;
mod manager;
mod pipelines;
mod queues;
mod sharing;
mod streams;
mod support;
