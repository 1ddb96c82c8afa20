//! Cuts a model into segments where a shape depends on its data, and around control flow that its data decides.
//!
//! A segment is an ordinary model, which gets a plan for each set of shapes that it meets. Between segments, values wait
//! in numbered slots on the host.

mod analysis;
mod emit;
mod halves;
mod segment;
mod stages;
mod sunk_body;

use analysis::Analysis;
pub(crate) use halves::split_counting_nodes;
pub(crate) use segment::SegmentModel;
pub(crate) use stages::{Branch, Loop, Place, Scan, Segment, SequenceOp, Slot, Stage, Stages};
pub(crate) use sunk_body::SunkBody;

use crate::error::Result;
use crate::frontend::Model;
use crate::ir::Alias;
use crate::tensor::Tensors;

pub(crate) struct Partition {
    pub stages: Stages,
    /// By [`Segment::number`].
    pub segments: Vec<SegmentModel>,
    /// By [`Loop::number`]: the whole body as one model, unless it is sure to need cuts of its own.
    pub bodies: Vec<Option<SunkBody>>,
    /// It follows the stages, makes all of the model's outputs, and alone updates the state.
    pub last: SegmentModel,
}

impl Partition {
    /// `None` if the model needs no cut. Its control flow is normalised, and its counting nodes are split. `constants`
    /// replace some of its inputs, and `aliases` make others its state.
    pub fn of(model: &Model, constants: &Tensors, aliases: &[Alias]) -> Result<Option<Self>> {
        let analysis = Analysis::of(model, constants)?;
        if analysis.is_flat(analysis::TOP) { Ok(None) } else { emit::partition(&analysis, aliases).map(Some) }
    }
}
