//! The count that gives random operators fresh numbers each time that they run.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use crate::lower::Closure;
use crate::tensor::{DType, Lender, ViewType};

/// One executable's count for one segment, whichever of its plans runs.
#[derive(Default)]
pub(super) struct Draws {
    count: Arc<AtomicI64>,
    marked: i64,
}

impl Draws {
    /// Gives each draw counter among `closures` its code.
    pub fn link(&self, closures: &mut [Closure]) {
        for closure in closures.iter_mut().filter(|closure| matches!(closure, Closure::DrawCounter)) {
            let count = Arc::clone(&self.count);
            *closure = Closure::host(move |operands| {
                let draw = count.fetch_add(1, Relaxed).to_le_bytes();
                operands.write(ViewType::flat(DType::I64)).bytes().copy_from_slice(&draw);
                Ok(())
            });
        }
    }

    /// A count of its own, which goes on from here.
    pub fn fork(&self) -> Self {
        Self { count: Arc::new(self.count.load(Relaxed).into()), marked: 0 }
    }

    pub fn mark(&mut self) {
        self.marked = self.count.load(Relaxed);
    }

    /// Takes back the draws since the mark.
    pub fn rewind(&mut self) {
        self.count.store(self.marked, Relaxed);
    }
}
