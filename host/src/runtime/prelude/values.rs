//! The values that wait on the host between stages.

use super::sequence::Sequence;
use crate::error::{Result, ensure, invalid};
use crate::passes::partition::{Place, Slot};
use crate::runtime::Input;
use crate::runtime::inputs::RunInputs;
use crate::tensor::{DType, Element, Tensor, TensorType};

/// What a slot holds. A tensor stays there after its last use, so that the next run needs no new memory.
#[derive(Clone, Default)]
pub(in crate::runtime) enum Datum {
    /// Also an optional with no element.
    #[default]
    Nothing,
    Tensor(Tensor),
    Sequence(Sequence),
}

impl Datum {
    /// Makes it a tensor of `ty` with any elements.
    pub fn reuse_for(&mut self, ty: &TensorType) -> Result<&mut Tensor> {
        match self {
            Self::Tensor(tensor) => tensor.reuse_for(ty)?,
            _ => *self = Self::Tensor(Tensor::zeros(ty)?),
        }
        Ok(self.as_tensor_mut().expect("it has just become one"))
    }

    pub fn as_tensor(&self) -> Option<&Tensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    pub fn as_tensor_mut(&mut self) -> Option<&mut Tensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    /// Makes it one element, in a shape of this rank.
    pub fn set<T: Element>(&mut self, rank: usize, value: T) -> Result<()> {
        let tensor = self.reuse_for(&TensorType::new(T::DTYPE, &[1][..rank])?)?;
        tensor.bytes_mut().copy_from_slice(bytemuck::bytes_of(&value));
        Ok(())
    }

    pub fn held_bytes(&self) -> u64 {
        match self {
            Self::Nothing => 0,
            Self::Tensor(tensor) => tensor.storage_id().bytes as u64,
            Self::Sequence(sequence) => sequence.bytes(),
        }
    }

    pub fn used_bytes(&self) -> u64 {
        if let Self::Tensor(tensor) = self { tensor.ty().bytes() as u64 } else { self.held_bytes() }
    }
}

/// All that the stages of one run can read.
pub(in crate::runtime) struct Values<'a> {
    pub given: RunInputs<'a>,
    /// The names and types of those inputs.
    pub inputs: &'a [(String, TensorType)],
    pub slots: Vec<Datum>,
}

impl Values<'_> {
    /// `None` if there is no tensor in that place.
    pub fn parts<'b>(&'b self, place: &'b Place) -> Option<(&'b TensorType, &'b [u8])> {
        match place {
            Place::Input(position) => {
                let (name, ty) = &self.inputs[*position];
                Some((ty, self.given.get(*position, name)?.bytes()))
            }
            Place::Constant(tensor) => Some((tensor.ty(), tensor.bytes())),
            Place::Slot(slot) => match &self.slots[*slot] {
                Datum::Tensor(tensor) => Some((tensor.ty(), tensor.bytes())),
                _ => None,
            },
        }
    }

    pub fn tensor<'b>(&'b self, place: &'b Place) -> Option<Input<'b>> {
        self.parts(place).map(|(ty, bytes)| Input::typed(ty, bytes))
    }

    pub fn required<'b>(&'b self, place: &'b Place) -> Result<(&'b TensorType, &'b [u8])> {
        self.parts(place).ok_or_else(|| invalid!("a sequence or an empty optional is used as a tensor"))
    }

    /// The tensors in these places, as a plan's inputs.
    pub fn as_inputs<'b>(&'b self, places: &'b [Place]) -> Result<RunInputs<'b>> {
        places.iter().try_for_each(|place| self.required(place).map(drop))?;
        Ok(RunInputs::Placed(self, places))
    }

    pub fn condition(&self, place: &Place) -> Result<bool> {
        let (ty, bytes) = self.required(place)?;
        ensure!((ty.dtype(), ty.elements()) == (DType::Bool, 1), "the condition is {ty}, not one bool");
        Ok(bytes != [0])
    }

    pub fn integer(&self, what: &str, place: &Place) -> Result<i64> {
        let (ty, bytes) = self.required(place)?;
        ensure!(ty.dtype().is_integer() && ty.elements() == 1, "{what} is {ty}, not one integer");
        Ok(ty.dtype().get(bytes, 0).to_i64())
    }

    /// The value in `place`, which shares its memory where it can.
    pub fn datum(&self, place: &Place) -> Result<Datum> {
        Ok(match place {
            Place::Slot(slot) => self.slots[*slot].clone(),
            Place::Constant(tensor) => Datum::Tensor(tensor.clone()),
            Place::Input(_) => {
                let (ty, bytes) = self.required(place)?;
                Datum::Tensor(Tensor::from_bytes(ty, bytes)?)
            }
        })
    }

    /// Copies a tensor's elements and does not share them, so that both slots keep their memory.
    pub fn copy(&mut self, from: &Place, to: Slot) -> Result<()> {
        let mut target = std::mem::take(&mut self.slots[to]);
        match self.parts(from) {
            Some((ty, bytes)) => target.reuse_for(ty)?.bytes_mut().copy_from_slice(bytes),
            None => target = self.datum(from)?,
        }
        self.slots[to] = target;
        Ok(())
    }
}
