//! The parts of TFLite's schema that a run needs, read from the main subgraph with every index checked.

use super::builtins::{ELEMENT_TYPES, OPERATORS};
use super::flatbuffer::{FlatBuffer, Table, malformed};
use super::options;
use crate::error::{Result, unsupported};
use crate::frontend::Names;
use crate::frontend::operators::Attribute;
use crate::tensor::DType;

/// The offset of the root table, and the file's identifier.
pub const HEADER_BYTES: usize = 8;
const VERSION: u32 = 3;

/// Whether a file that starts with these bytes has TFLite's identifier.
pub fn is_tflite(header: &[u8]) -> bool {
    header.get(4..HEADER_BYTES) == Some(b"TFL3")
}

/// Tensors are named by their positions in `tensors`.
pub struct Graph<'a> {
    pub description: String,
    pub tensors: Vec<TensorInfo<'a>>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub operators: Vec<Operator>,
}

pub struct TensorInfo<'a> {
    /// Made up or numbered where the file's is empty or repeated.
    pub name: String,
    pub element_type: &'static str,
    /// The shape that TFLite Micro runs, which has a batch of 1 where `shape_signature` has -1.
    pub shape: Vec<i32>,
    /// Empty unless it is a constant.
    pub data: &'a [u8],
    pub quantization: Quantization,
    /// What it is, if that is not supported.
    pub refused_kind: Option<&'static str>,
}

#[derive(Default)]
pub struct Quantization {
    pub scales: Vec<f32>,
    pub zero_points: Vec<i64>,
    /// What several scales lie along.
    pub axis: i32,
}

pub struct Operator {
    pub name: String,
    /// `None` is an optional one that is left out.
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<usize>,
    pub options: Vec<(String, Attribute)>,
}

impl<'a> Graph<'a> {
    pub fn read(file: &'a FlatBuffer<'a>) -> Result<Self> {
        if !file.range(0, HEADER_BYTES as u64).is_ok_and(is_tflite) {
            return Err(malformed("it lacks the identifier TFL3"));
        }
        let model = file.root("Model")?;
        let version: u32 = model.get(0)?;
        if version != VERSION {
            return Err(unsupported!("the model has version {version} of TFLite's schema, not {VERSION}"));
        }
        let (codes, buffers) = (model.tables(1, "OperatorCode")?, model.tables(4, "Buffer")?);
        let graph = *model.tables(2, "SubGraph")?.first().ok_or_else(|| malformed("it has no subgraph"))?;

        let (mut tensors, mut names) = (Vec::new(), Names::default());
        for table in graph.tables(0, "Tensor")? {
            let mut tensor = TensorInfo::read(file, table, &buffers)?;
            let is_unnamed = tensor.name.is_empty();
            tensor.name =
                names.fresh(if is_unnamed { format!("tensor{}", tensors.len()) } else { tensor.name });
            tensors.push(tensor);
        }
        let operators = graph.tables(3, "Operator")?.into_iter();
        Ok(Self {
            description: model.text(3)?,
            inputs: tensor_list(graph, 1, tensors.len())?,
            outputs: tensor_list(graph, 2, tensors.len())?,
            operators: operators
                .map(|table| Operator::read(table, &codes, tensors.len()))
                .collect::<Result<_>>()?,
            tensors,
        })
    }

    pub fn input_of(&self, operator: &Operator, position: usize) -> Option<&TensorInfo<'a>> {
        Some(&self.tensors[(*operator.inputs.get(position)?)?])
    }

    /// The positions of the tensors that the model or an operator takes or gives, each once and in order.
    pub fn used_tensors(&self) -> impl Iterator<Item = usize> {
        let mut is_used = vec![false; self.tensors.len()];
        let operands = self.operators.iter().flat_map(|op| op.inputs.iter().flatten().chain(&op.outputs));
        operands.chain(&self.inputs).chain(&self.outputs).for_each(|&tensor| is_used[tensor] = true);
        (0..is_used.len()).filter(move |&tensor| is_used[tensor])
    }
}

impl<'a> TensorInfo<'a> {
    fn read(file: &FlatBuffer<'a>, table: Table<'a>, buffers: &[Table<'a>]) -> Result<Self> {
        let data = match table.get::<u32>(2)? {
            // This one stands for no buffer.
            0 => &[],
            number => buffer_data(file, buffers[index("buffer", number.into(), buffers.len())?])?,
        };
        let parameters = table.table(4, "QuantizationParameters")?;
        let kinds = [
            (table.get(5)?, "a variable"),
            (table.table(6, "SparsityParameters")?.is_some(), "sparse"),
            (table.get::<u32>(10)? != 0, "stored in another file"),
            (parameters.map_or(Ok(0), |table| table.get::<u8>(4))? != 0, "quantised by a scheme of its own"),
        ];
        Ok(Self {
            name: table.text(3)?,
            element_type: ELEMENT_TYPES.get(usize::from(table.get::<u8>(1)?)).unwrap_or(&"unknown"),
            shape: table.numbers(0)?,
            data,
            quantization: parameters.map(Quantization::read).transpose()?.unwrap_or_default(),
            refused_kind: kinds.into_iter().find_map(|(holds, kind)| holds.then_some(kind)),
        })
    }

    /// `None` for a type that is not supported. Integers of 32 and 64 bits serve as biases, shapes and axes.
    pub fn dtype(&self) -> Option<DType> {
        let supported = [DType::F32, DType::I8, DType::U8, DType::I32, DType::I64];
        supported.into_iter().find(|dtype| dtype.element().name == self.element_type)
    }
}

impl Quantization {
    fn read(table: Table<'_>) -> Result<Self> {
        Ok(Self { scales: table.numbers(2)?, zero_points: table.numbers(3)?, axis: table.get(6)? })
    }
}

impl Operator {
    fn read(table: Table<'_>, codes: &[Table<'_>], tensors: usize) -> Result<Self> {
        let name = operator_name(codes[index("operator code", table.get::<u32>(0)?.into(), codes.len())?])?;
        let input = |number: i32| (number != -1).then(|| index("tensor", number.into(), tensors)).transpose();
        Ok(Self {
            inputs: table.numbers(1)?.into_iter().map(input).collect::<Result<_>>()?,
            outputs: tensor_list(table, 2, tensors)?,
            options: options::read(&name, table)?,
            name,
        })
    }
}

/// A buffer holds its bytes, or says where they lie after the tables.
fn buffer_data<'a>(file: &FlatBuffer<'a>, buffer: Table<'a>) -> Result<&'a [u8]> {
    match buffer.get(1)? {
        0 | 1 => buffer.get(0),
        start => file.range(start, buffer.get(2)?),
    }
}

fn operator_name(code: Table<'_>) -> Result<String> {
    // Codes outgrew their first field, and a file may fill in either.
    let number = code.get::<i32>(3)?.max(code.get::<i8>(0)?.into());
    Ok(match OPERATORS.get(number as usize) {
        Some(&"CUSTOM") => format!("{} (custom)", code.text(1)?),
        Some(&name) => name.to_owned(),
        None => format!("operator {number}"),
    })
}

fn tensor_list(table: Table<'_>, slot: usize, tensors: usize) -> Result<Vec<usize>> {
    table.numbers::<i32>(slot)?.into_iter().map(|number| index("tensor", number.into(), tensors)).collect()
}

fn index(what: &str, number: i64, count: usize) -> Result<usize> {
    let index = usize::try_from(number).ok().filter(|&index| index < count);
    index.ok_or_else(|| malformed(format!("it names {what} {number}, and has {count}")))
}
