//! The fields of ONNX's messages that Anabranch reads and writes. Decoding skips all others.

use prost::Message;
use prost::bytes::Bytes;

#[derive(Clone, PartialEq, Message)]
pub struct Model {
    #[prost(int64, optional, tag = 1)]
    pub ir_version: Option<i64>,
    #[prost(string, optional, tag = 2)]
    pub producer_name: Option<String>,
    #[prost(string, optional, tag = 3)]
    pub producer_version: Option<String>,
    #[prost(string, optional, tag = 4)]
    pub domain: Option<String>,
    #[prost(int64, optional, tag = 5)]
    pub model_version: Option<i64>,
    #[prost(string, optional, tag = 6)]
    pub doc_string: Option<String>,
    #[prost(message, optional, tag = 7)]
    pub graph: Option<Graph>,
    #[prost(message, repeated, tag = 8)]
    pub opset_import: Vec<Opset>,
    #[prost(message, repeated, tag = 14)]
    pub metadata_props: Vec<Entry>,
    #[prost(message, repeated, tag = 25)]
    pub functions: Vec<Function>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Function {
    #[prost(string, optional, tag = 1)]
    pub name: Option<String>,
    #[prost(string, repeated, tag = 4)]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = 5)]
    pub output: Vec<String>,
    #[prost(message, repeated, tag = 7)]
    pub node: Vec<Node>,
    #[prost(message, repeated, tag = 9)]
    pub opset_import: Vec<Opset>,
    #[prost(string, optional, tag = 10)]
    pub domain: Option<String>,
    /// The attributes that have defaults.
    #[prost(message, repeated, tag = 11)]
    pub attribute_proto: Vec<Attribute>,
    #[prost(string, optional, tag = 13)]
    pub overload: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Opset {
    #[prost(string, optional, tag = 1)]
    pub domain: Option<String>,
    #[prost(int64, optional, tag = 2)]
    pub version: Option<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Graph {
    #[prost(message, repeated, tag = 1)]
    pub node: Vec<Node>,
    #[prost(string, optional, tag = 2)]
    pub name: Option<String>,
    #[prost(message, repeated, tag = 5)]
    pub initializer: Vec<Tensor>,
    #[prost(string, optional, tag = 10)]
    pub doc_string: Option<String>,
    #[prost(message, repeated, tag = 11)]
    pub input: Vec<ValueInfo>,
    #[prost(message, repeated, tag = 12)]
    pub output: Vec<ValueInfo>,
    #[prost(message, repeated, tag = 13)]
    pub value_info: Vec<ValueMetadata>,
    #[prost(message, repeated, tag = 15)]
    pub sparse_initializer: Vec<SparseTensor>,
    #[prost(message, repeated, tag = 16)]
    pub metadata_props: Vec<Entry>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Node {
    #[prost(string, repeated, tag = 1)]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = 2)]
    pub output: Vec<String>,
    #[prost(string, optional, tag = 3)]
    pub name: Option<String>,
    #[prost(string, optional, tag = 4)]
    pub op_type: Option<String>,
    #[prost(message, repeated, tag = 5)]
    pub attribute: Vec<Attribute>,
    #[prost(string, optional, tag = 7)]
    pub domain: Option<String>,
    #[prost(string, optional, tag = 8)]
    pub overload: Option<String>,
    #[prost(message, repeated, tag = 9)]
    pub metadata_props: Vec<Entry>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Attribute {
    #[prost(string, optional, tag = 1)]
    pub name: Option<String>,
    #[prost(float, optional, tag = 2)]
    pub f: Option<f32>,
    #[prost(int64, optional, tag = 3)]
    pub i: Option<i64>,
    #[prost(bytes = "bytes", optional, tag = 4)]
    pub s: Option<Bytes>,
    #[prost(message, optional, tag = 5)]
    pub t: Option<Tensor>,
    #[prost(message, optional, boxed, tag = 6)]
    pub g: Option<Box<Graph>>,
    #[prost(float, repeated, packed = "false", tag = 7)]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, packed = "false", tag = 8)]
    pub ints: Vec<i64>,
    #[prost(bytes = "vec", repeated, tag = 9)]
    pub strings: Vec<Vec<u8>>,
    #[prost(message, repeated, tag = 11)]
    pub graphs: Vec<Graph>,
    #[prost(message, optional, boxed, tag = 14)]
    pub tp: Option<Box<Type>>,
    #[prost(int32, optional, tag = 20)]
    pub r#type: Option<i32>,
    #[prost(string, optional, tag = 21)]
    pub ref_attr_name: Option<String>,
    #[prost(message, optional, boxed, tag = 22)]
    pub sparse_tensor: Option<Box<SparseTensor>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SparseTensor {
    /// Its name is the whole tensor's.
    #[prost(message, required, tag = 1)]
    pub values: Tensor,
    #[prost(message, required, tag = 2)]
    pub indices: Tensor,
    #[prost(int64, repeated, packed = "false", tag = 3)]
    pub dims: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Tensor {
    #[prost(int64, repeated, packed = "false", tag = 1)]
    pub dims: Vec<i64>,
    #[prost(int32, optional, tag = 2)]
    pub data_type: Option<i32>,
    #[prost(float, repeated, tag = 4)]
    pub float_data: Vec<f32>,
    #[prost(int32, repeated, tag = 5)]
    pub int32_data: Vec<i32>,
    #[prost(int64, repeated, tag = 7)]
    pub int64_data: Vec<i64>,
    #[prost(string, optional, tag = 8)]
    pub name: Option<String>,
    /// As `Bytes`, this is the allocation that the file was read into, and not a copy.
    #[prost(bytes = "bytes", optional, tag = 9)]
    pub raw_data: Option<Bytes>,
    #[prost(double, repeated, tag = 10)]
    pub double_data: Vec<f64>,
    #[prost(uint64, repeated, tag = 11)]
    pub uint64_data: Vec<u64>,
    #[prost(message, repeated, tag = 13)]
    pub external_data: Vec<Entry>,
    #[prost(int32, optional, tag = 14)]
    pub data_location: Option<i32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    #[prost(string, optional, tag = 1)]
    pub key: Option<String>,
    #[prost(string, optional, tag = 2)]
    pub value: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ValueInfo {
    #[prost(string, optional, tag = 1)]
    pub name: Option<String>,
    #[prost(message, optional, tag = 2)]
    pub r#type: Option<Type>,
}

/// Of a `ValueInfo` for a value within the graph, whose type is inferred, the part that is read.
#[derive(Clone, PartialEq, Message)]
pub struct ValueMetadata {
    #[prost(string, optional, tag = 1)]
    pub name: Option<String>,
    #[prost(message, repeated, tag = 4)]
    pub metadata_props: Vec<Entry>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Type {
    #[prost(message, optional, tag = 1)]
    pub tensor_type: Option<TensorType>,
    #[prost(message, optional, boxed, tag = 4)]
    pub sequence_type: Option<Box<Container>>,
    #[prost(message, optional, tag = 5)]
    pub map_type: Option<()>,
    #[prost(message, optional, tag = 8)]
    pub sparse_tensor_type: Option<()>,
    #[prost(message, optional, boxed, tag = 9)]
    pub optional_type: Option<Box<Container>>,
}

/// The type of a sequence or of an optional.
#[derive(Clone, PartialEq, Message)]
pub struct Container {
    #[prost(message, required, tag = 1)]
    pub elem_type: Type,
}

#[derive(Clone, PartialEq, Message)]
pub struct TensorType {
    #[prost(int32, optional, tag = 1)]
    pub elem_type: Option<i32>,
    #[prost(message, optional, tag = 2)]
    pub shape: Option<Shape>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Shape {
    #[prost(message, repeated, tag = 1)]
    pub dim: Vec<Dimension>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Dimension {
    #[prost(int64, optional, tag = 1)]
    pub dim_value: Option<i64>,
    #[prost(string, optional, tag = 2)]
    pub dim_param: Option<String>,
}
