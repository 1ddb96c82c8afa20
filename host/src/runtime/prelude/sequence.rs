//! ONNX's sequences and optionals, where their lengths or presence depend on the data.

use std::sync::{Arc, Mutex};

use super::values::{Datum, Values};
use crate::error::{Result, ensure, invalid};
use crate::frontend::operators::axis_in;
use crate::ir::reference::evaluate;
use crate::ir::{Op, ViewOp};
use crate::limits::SEQUENCE_LENGTH;
use crate::passes::partition::{Place, SequenceOp};
use crate::sync::unpoisoned;
use crate::tensor::Tensor;

/// The first `len` tensors of a list. Longer sequences may share that list, so a copy or an append takes constant time.
#[derive(Clone)]
pub(in crate::runtime) struct Sequence {
    list: Arc<Mutex<Vec<Tensor>>>,
    len: usize,
}

impl Sequence {
    fn new(tensors: Vec<Tensor>) -> Self {
        Self { len: tensors.len(), list: Arc::new(tensors.into()) }
    }

    fn to_vec(&self) -> Vec<Tensor> {
        unpoisoned(self.list.lock())[..self.len].to_vec()
    }

    pub fn bytes(&self) -> u64 {
        unpoisoned(self.list.lock()).iter().map(|tensor| tensor.ty().bytes() as u64).sum()
    }

    fn inserted(&self, position: usize, tensor: Tensor) -> Result<Self> {
        check_length(self.len + 1)?;
        let mut list = unpoisoned(self.list.lock());
        if let Some(first) = list[..self.len].first() {
            ensure!(
                first.dtype() == tensor.dtype(),
                "a sequence of {} cannot take {}",
                first.dtype(),
                tensor.ty()
            );
        }
        if position == list.len() {
            list.push(tensor);
            return Ok(Self { list: Arc::clone(&self.list), len: self.len + 1 });
        }
        let mut tensors = list[..self.len].to_vec();
        tensors.insert(position, tensor);
        Ok(Self::new(tensors))
    }
}

fn check_length(len: usize) -> Result<()> {
    ensure!(len <= SEQUENCE_LENGTH, "{len} tensors are past the limit of {SEQUENCE_LENGTH} for a sequence");
    Ok(())
}

/// A node's inputs.
struct Arguments<'a> {
    values: &'a Values<'a>,
    places: &'a [Place],
}

impl Arguments<'_> {
    fn datum(&self, input: usize) -> Result<Datum> {
        self.places.get(input).map_or(Ok(Datum::Nothing), |place| self.values.datum(place))
    }

    fn tensor(&self, input: usize) -> Result<Tensor> {
        let Datum::Tensor(tensor) = self.datum(input)? else {
            return Err(invalid!("input {input} is no tensor"));
        };
        Ok(tensor)
    }

    fn sequence(&self) -> Result<Sequence> {
        let Datum::Sequence(sequence) = self.datum(0)? else {
            return Err(invalid!("input 0 is no sequence"));
        };
        Ok(sequence)
    }

    /// A position among `choices` in a sequence of `len`, by default the last. A negative one counts from its end.
    fn position(&self, input: usize, len: usize, choices: usize) -> Result<usize> {
        let given =
            self.places.get(input).map(|place| self.values.integer("the position", place)).transpose()?;
        let position = given.unwrap_or(choices as i64 - 1);
        ensure!(
            (-(len as i64)..choices as i64).contains(&position),
            "position {position} is out of range for a sequence of {len}"
        );
        Ok(if position < 0 { position + len as i64 } else { position } as usize)
    }
}

pub(super) fn apply(op: SequenceOp, values: &Values<'_>, places: &[Place]) -> Result<Datum> {
    let arguments = Arguments { values, places };
    Ok(match op {
        SequenceOp::Construct => {
            let tensors = (0..places.len()).map(|input| arguments.tensor(input));
            Datum::Sequence(Sequence::new(tensors.collect::<Result<_>>()?))
        }
        SequenceOp::Insert => {
            let sequence = arguments.sequence()?;
            let position = arguments.position(2, sequence.len, sequence.len + 1)?;
            Datum::Sequence(sequence.inserted(position, arguments.tensor(1)?)?)
        }
        SequenceOp::Erase => {
            let mut tensors = arguments.sequence()?.to_vec();
            tensors.remove(arguments.position(1, tensors.len(), tensors.len())?);
            Datum::Sequence(Sequence::new(tensors))
        }
        SequenceOp::At => {
            let Sequence { list, len } = arguments.sequence()?;
            let position = arguments.position(1, len, len)?;
            Datum::Tensor(unpoisoned(list.lock())[position].clone())
        }
        SequenceOp::Length => Datum::Tensor(Tensor::scalar(arguments.sequence()?.len as i64)),
        SequenceOp::Split { axis, keeps_axis } => {
            let lengths = (places.len() > 1).then(|| arguments.tensor(1)).transpose()?;
            Datum::Sequence(Sequence::new(split(&arguments.tensor(0)?, lengths, axis, keeps_axis)?))
        }
        SequenceOp::Concat { axis, adds_axis } => {
            Datum::Tensor(concat(arguments.sequence()?.to_vec(), axis, adds_axis)?)
        }
        SequenceOp::Wrap => arguments.datum(0)?,
        SequenceOp::HasElement => {
            Datum::Tensor(Tensor::scalar(!matches!(arguments.datum(0)?, Datum::Nothing)))
        }
        SequenceOp::GetElement => match arguments.datum(0)? {
            Datum::Nothing => return Err(invalid!("the optional has no element")),
            element => element,
        },
    })
}

/// `lengths` is a list of the parts' lengths, or one length for all but the last. With none, each part has one entry.
fn split(x: &Tensor, lengths: Option<Tensor>, axis: i64, keeps_axis: bool) -> Result<Vec<Tensor>> {
    let axis = axis_in(axis, x.ty().rank())?;
    let (total, mut drops_axis) = (x.shape()[axis] as i64, false);
    let lengths = match lengths {
        Some(list) if list.ty().rank() > 0 => list.integers()?,
        each => {
            let each = each.map_or(Ok(vec![1]), |each| each.integers())?[0];
            ensure!(each > 0, "parts cannot have a length of {each}");
            drops_axis = each == 1 && !keeps_axis;
            check_length(x.shape()[axis].div_ceil(each as usize))?;
            (0..total).step_by(each as usize).map(|start| each.min(total - start)).collect()
        }
    };
    check_length(lengths.len())?;
    ensure!(
        lengths.iter().all(|len| (0..=total).contains(len)) && lengths.iter().sum::<i64>() == total,
        "the lengths of the parts do not add up to {total}"
    );
    let mut end = 0;
    let part = |len: i64| {
        let span = (end..end + len as usize).into();
        end += len as usize;
        let part = evaluate(&Op::View(ViewOp::Slice { axis, span }), &[x])?;
        if drops_axis {
            part.reshaped(&[&x.shape()[..axis], &x.shape()[axis + 1..]].concat())
        } else {
            Ok(part)
        }
    };
    lengths.into_iter().map(part).collect()
}

fn concat(mut parts: Vec<Tensor>, axis: i64, adds_axis: bool) -> Result<Tensor> {
    let filled = parts.iter().find(|part| part.ty().elements() > 0);
    let rank = filled.or(parts.first()).ok_or_else(|| invalid!("the sequence is empty"))?.ty().rank();
    let axis = axis_in(axis, rank + usize::from(adds_axis))?;
    if filled.is_some() && !adds_axis {
        // As in Concat, a part that adds nothing need not fit the others.
        parts.retain(|part| part.shape() != [0] && part.shape().get(axis) != Some(&0));
    }
    for part in &mut parts {
        ensure!(
            part.ty().rank() == rank,
            "{} does not have the {rank} dimensions of the first part",
            part.ty()
        );
        if adds_axis {
            *part = part.reshaped(&[&part.shape()[..axis], &[1], &part.shape()[axis..]].concat())?;
        }
    }
    evaluate(&Op::Concat { axis }, &Vec::from_iter(&parts))
}
