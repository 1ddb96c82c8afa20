//! What the host does, in order, before a model's last segment.

use crate::error::{Result, invalid};
use crate::frontend::Node;
use crate::frontend::operators::AttributeReader;
use crate::tensor::{Tensor, TensorType};

/// The number of a place on the host that holds one value from stage to stage.
pub(crate) type Slot = usize;

/// Where a stage finds a value.
#[derive(Clone, Debug)]
pub(crate) enum Place {
    /// The input of a run at this position.
    Input(usize),
    Slot(Slot),
    Constant(Tensor),
}

#[derive(Debug)]
pub(crate) struct Stages {
    pub list: Vec<Stage>,
    pub slots: usize,
    /// For each piece of the state, the slot that it is copied to first, if a stage reads it.
    pub state: Vec<Option<Slot>>,
    /// The inputs of the last segment, but for the state.
    pub last_inputs: Vec<Place>,
}

#[derive(Debug)]
pub(crate) enum Stage {
    Segment(Segment),
    Branch(Branch),
    Loop(Box<Loop>),
    Sequence { label: String, op: SequenceOp, inputs: Vec<Place>, output: Slot },
    Copy { from: Place, to: Slot },
}

#[derive(Debug)]
pub(crate) struct Segment {
    pub number: usize,
    pub inputs: Vec<Place>,
    pub outputs: Vec<Slot>,
}

/// An `If`. Both branches leave their results in the same slots.
#[derive(Debug)]
pub(crate) struct Branch {
    pub label: String,
    pub condition: Place,
    /// For true, and then for false.
    pub branches: [Vec<Stage>; 2],
}

#[derive(Debug)]
pub(crate) struct Loop {
    pub label: String,
    pub number: usize,
    pub trip_count: Option<Place>,
    pub first_condition: Option<Place>,
    pub first_carried: Vec<Place>,
    /// The slots that the body reads: the iteration's number, the condition, and the carried values.
    pub body_inputs: Vec<Slot>,
    /// The ranks, 0 or 1, that the body gives the first two of those.
    pub counter_ranks: [usize; 2],
    pub body: Vec<Stage>,
    pub next_condition: Slot,
    /// The body leaves the carried values here, where they end up as the loop's outputs.
    pub next_carried: Vec<Slot>,
    pub scans: Vec<Scan>,
    /// The inputs of the [sunk body](super::SunkBody), but for its state.
    pub captures: Vec<Place>,
}

/// An output that stacks one value from each iteration.
#[derive(Debug)]
pub(crate) struct Scan {
    pub element: Slot,
    pub stacked: Slot,
    /// The output's type after no iteration.
    pub empty: TensorType,
}

/// An operator on sequences or optionals. An optional is its element, or nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SequenceOp {
    Construct,
    Insert,
    Erase,
    At,
    Length,
    Split {
        axis: i64,
        keeps_axis: bool,
    },
    Concat {
        axis: i64,
        adds_axis: bool,
    },
    /// `Identity`, or `Optional`.
    Wrap,
    HasElement,
    GetElement,
}

impl SequenceOp {
    pub(super) fn of(node: &Node) -> Result<Option<Self>> {
        let mut attributes = AttributeReader::new(&node.attributes);
        let mut integer = |name| attributes.take::<i64>(name);
        Ok(Some(match &node.op_type[..] {
            _ if node.custom.is_some() => return Ok(None),
            "SequenceConstruct" | "SequenceEmpty" => Self::Construct,
            "SequenceInsert" => Self::Insert,
            "SequenceErase" => Self::Erase,
            "SequenceAt" => Self::At,
            "SequenceLength" => Self::Length,
            "SplitToSequence" => Self::Split {
                axis: integer("axis")?.unwrap_or(0),
                keeps_axis: integer("keepdims")? != Some(0),
            },
            "ConcatFromSequence" => Self::Concat {
                axis: integer("axis")?.ok_or_else(|| invalid!("attribute \"axis\" is missing"))?,
                adds_axis: integer("new_axis")?.is_some_and(|flag| flag != 0),
            },
            "Optional" => Self::Wrap,
            "OptionalHasElement" => Self::HasElement,
            "OptionalGetElement" => Self::GetElement,
            _ => return Ok(None),
        }))
    }

    /// Whether its result is sure to be a tensor.
    pub(super) fn gives_tensor(self) -> bool {
        matches!(self, Self::At | Self::Length | Self::Concat { .. } | Self::HasElement)
    }
}
