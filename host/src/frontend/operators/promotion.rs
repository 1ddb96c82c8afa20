//! Lets definitions ignore the types that primitives do not compute in. Their inputs are widened, and their results are
//! narrowed again.
//!
//! As in onnxruntime, half-precision results are not rounded on their way from one operator to the next: only where
//! they are stored, and where the model has a Cast.

use super::Attribute;
use super::internal::{CACHE_APPEND, CACHE_ATTENTION, CACHED_GROUP_QUERY};
use crate::error::Result;
use crate::frontend::Node;
use crate::ir::{Emitter, Op, Program, Value};
use crate::tensor::DType;

/// What an operator does with the elements of its inputs.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Computes,
    Moves,
    Casts,
    /// It takes them as they are stored, or reads only their types.
    TakesAnyType,
}

/// The operators that only move elements. Any other gives the same results, but copies halves twice more.
#[rustfmt::skip]
const MOVING: &[&str] = &[
    "CenterCropPad", "Compress", "Concat", "DepthToSpace", "Expand", "ExpandDims", "Flatten", "Gather", "GatherElements",
    "GatherND", "Identity", "Pad", "Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze", "TensorScatter", "Tile",
    "Transpose", "Trilu", "Unsqueeze", "Where",
];

impl Role {
    fn of(node: &Node) -> Self {
        match short_name(node) {
            "Cast" | "CastLike" => Self::Casts,
            "BitCast" | "If" | "NonZero" | "OneHot" | "Shape" | "Size" | "Unique" => Self::TakesAnyType,
            CACHE_APPEND | CACHE_ATTENTION | CACHED_GROUP_QUERY => Self::TakesAnyType,
            "ScatterElements" | "ScatterND" if node.attribute_named("reduction").is_none() => Self::Moves,
            name if MOVING.contains(&name) || name.starts_with("anabranch.") => Self::Moves,
            _ => Self::Computes,
        }
    }
}

/// Where com.microsoft has an operator of an ONNX name, the two treat types alike.
fn short_name(node: &Node) -> &str {
    node.op_type.trim_start_matches("com.microsoft.")
}

/// Whether an operator moves float32 values, which spares two casts between two computations. Like onnxruntime, a chain
/// of such operators moves halves, so that the two round in the same places.
fn moves_floats(e: &Emitter<'_>, inputs: &[Option<Value>]) -> bool {
    let is_moved = |x| {
        let producer = e.program.producer(x).map(|at| &e.program.instructions[at].op);
        matches!(producer, Some(Op::View(_) | Op::Concat { .. }))
    };
    let is_computed = |half| e.unrounded(half).is_some_and(|x| !is_moved(x));
    let halves = || inputs.iter().flatten().copied().filter(|&input| e.dtype(input).is_half());
    halves().any(is_computed) && halves().all(|half| is_computed(half) || e.program.is_constant(half))
}

/// A node of which some inputs are of half precision or of 4 bits.
pub(super) struct Promotion<'a> {
    node: &'a Node,
    role: Role,
    /// The inputs' types, as the model has them.
    declared: Vec<Option<DType>>,
    /// The inputs for the definition.
    pub inputs: Vec<Option<Value>>,
}

impl<'a> Promotion<'a> {
    #[inline]
    pub fn is_needed(program: &Program, inputs: &[Option<Value>]) -> bool {
        let mut dtypes = inputs.iter().flatten().map(|&input| program.ty(input).dtype());
        dtypes.any(|dtype| dtype.is_half() || dtype.is_packed())
    }

    pub fn widen_inputs(e: &mut Emitter<'_>, node: &'a Node, inputs: &[Option<Value>]) -> Result<Self> {
        let role = Role::of(node);
        let widens_halves = role == Role::Computes || (role == Role::Moves && moves_floats(e, inputs));
        let declared = inputs.iter().map(|input| input.map(|input| e.dtype(input))).collect();
        let mut widen = |position: usize, x: Value| match (role, e.dtype(x)) {
            // A result that overflows only when it is rounded is infinite too.
            (Role::Computes, dtype) if dtype.is_half() && node.op_type == "IsInf" => e.cast(x, DType::F32),
            (Role::Casts, _) if position == 0 => Ok(e.unrounded(x).unwrap_or(x)),
            (Role::Moves, DType::I4) => e.cast(x, DType::I8),
            (Role::Moves, DType::U4) => e.cast(x, DType::U8),
            (_, dtype) if dtype.is_half() && widens_halves => {
                e.unrounded(x).map_or_else(|| e.cast(x, DType::F32), Ok)
            }
            _ => Ok(x),
        };
        let inputs = inputs.iter().enumerate().map(|(position, x)| x.map(|x| widen(position, x)).transpose());
        Ok(Self { node, role, declared, inputs: inputs.collect::<Result<_>>()? })
    }

    pub fn narrow_outputs(&self, e: &mut Emitter<'_>, outputs: &mut [Value]) -> Result<()> {
        for (position, output) in outputs.iter_mut().enumerate() {
            let dtype = match (self.role, e.dtype(*output)) {
                (Role::Computes | Role::Moves, DType::F32) => {
                    self.float_type(position).filter(|dtype| dtype.is_half())
                }
                (Role::Moves, DType::I8 | DType::U8) => self.declared[0].filter(|dtype| dtype.is_packed()),
                _ => None,
            };
            if let Some(dtype) = dtype {
                *output = e.store_as(*output, dtype)?;
            }
        }
        Ok(())
    }

    /// The type that ONNX gives the float output at `position`, where that is an input's.
    fn float_type(&self, position: usize) -> Option<DType> {
        let is_stated = |name| matches!(self.node.attribute_named(name), Some(Attribute::Int(1..)));
        if ["dtype", "output_datatype", "output_dtype"].into_iter().any(is_stated) {
            return None;
        }
        let first_float = || self.declared.iter().flatten().copied().find(|dtype| dtype.is_float());
        let input = match (short_name(self.node), position) {
            ("MelWeightMatrix", _)
            | ("LayerNormalization" | "SimplifiedLayerNormalization", 1..)
            | ("SkipLayerNormalization" | "SkipSimplifiedLayerNormalization", 1 | 2) => return None,
            ("RMSNormalization" | "SimplifiedLayerNormalization", 0) => 1,
            ("Attention", 2) => 2,
            ("BatchNormalization" | "LinearAttention", 1..) => 3,
            _ => return first_float(),
        };
        self.declared.get(input).copied().flatten().or_else(first_float)
    }
}
