//! The thread that writes checkpoints while training goes on.

use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex};
use std::thread::JoinHandle;

use super::checkpoint::Checkpoint;
use crate::error::{Error, Result, failure};
use crate::sync::unpoisoned;

#[derive(Default)]
struct Contents {
    /// Only the newest is kept, so a slow disk costs neither memory nor steps.
    waiting: Option<Checkpoint>,
    is_closed: bool,
    written: Option<Checkpoint>,
    failure: Option<Error>,
}

#[derive(Default)]
pub(super) struct Mailbox {
    contents: Mutex<Contents>,
    change: Condvar,
}

impl Mailbox {
    pub fn post(&self, checkpoint: Checkpoint) {
        unpoisoned(self.contents.lock()).waiting = Some(checkpoint);
        self.change.notify_one();
    }

    fn next(&self) -> Option<Checkpoint> {
        let is_idle = |contents: &mut Contents| contents.waiting.is_none() && !contents.is_closed;
        unpoisoned(self.change.wait_while(unpoisoned(self.contents.lock()), is_idle)).waiting.take()
    }
}

/// Dropping it waits for what has been posted.
pub(super) struct CheckpointWriter {
    pub mailbox: Arc<Mailbox>,
    thread: Option<JoinHandle<()>>,
}

impl CheckpointWriter {
    pub fn spawn(path: PathBuf) -> Result<Self> {
        let mailbox = Arc::<Mailbox>::default();
        let own = Arc::clone(&mailbox);
        let work = move || {
            while let Some(checkpoint) = own.next() {
                let outcome = checkpoint.save(&path);
                let mut contents = unpoisoned(own.contents.lock());
                match outcome {
                    Ok(()) => contents.written = Some(checkpoint),
                    Err(cause) => return contents.failure = Some(cause),
                }
            }
        };
        let thread = std::thread::Builder::new().name("anabranch save".to_owned()).spawn(work);
        let thread = thread.map_err(|cause| {
            failure!(Device, "no thread to write checkpoints: {cause}").with_source(cause)
        })?;
        Ok(Self { mailbox, thread: Some(thread) })
    }

    /// Waits for what has been posted, and returns what the file now holds, if this wrote it.
    pub fn finish(self) -> Option<Checkpoint> {
        let mailbox = Arc::clone(&self.mailbox);
        drop(self);
        unpoisoned(mailbox.contents.lock()).written.take()
    }

    /// Why it has stopped writing, if it has.
    pub fn failure(&self) -> Option<Error> {
        unpoisoned(self.mailbox.contents.lock()).failure.clone()
    }
}

impl Drop for CheckpointWriter {
    fn drop(&mut self) {
        unpoisoned(self.mailbox.contents.lock()).is_closed = true;
        self.mailbox.change.notify_one();
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}
