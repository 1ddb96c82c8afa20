//! A bound stream stores only so many tasks, so a long stream of the plan's is a chain of bound ones.

use std::sync::Arc;

use crate::device::accelerator::Stream;
use crate::device::acl::driver::InstanceBuilder;
use crate::error::Result;

/// Half of what a stream is known to hold, as an operator does not tell how many tasks it makes.
const TASK_BUDGET: usize = 512;

/// What MindSpore reckons with.
const TASKS_PER_OPERATION: usize = 3;

pub(super) struct StreamChain {
    /// Activating this runs the whole chain.
    pub start: Arc<Stream>,
    end: Arc<Stream>,
    tasks: usize,
}

impl StreamChain {
    pub fn new(builder: &mut InstanceBuilder<'_>) -> Result<Self> {
        let start = builder.stream(false)?;
        Ok(Self { end: Arc::clone(&start), start, tasks: 0 })
    }

    /// The stream to queue so many operations on.
    pub fn stream_for(
        &mut self,
        builder: &mut InstanceBuilder<'_>,
        operations: usize,
    ) -> Result<Arc<Stream>> {
        let tasks = operations * TASKS_PER_OPERATION;
        if self.tasks + tasks > TASK_BUDGET {
            let next = builder.stream(false)?;
            builder.activate(&self.end, &next)?;
            (self.end, self.tasks) = (next, 0);
        }
        self.tasks += tasks;
        Ok(Arc::clone(&self.end))
    }
}
