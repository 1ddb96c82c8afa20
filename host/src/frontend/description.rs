//! What a file says about a model beside its graph, which an export passes on.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::ir::Affine;

#[derive(Clone, Debug, Default)]
pub(crate) struct Description {
    /// The model's `metadata_props`, but for Anabranch's own.
    pub properties: Vec<(String, String)>,
    pub domain: Option<String>,
    pub version: Option<i64>,
    pub doc_string: Option<String>,
    pub graph_name: Option<String>,
    pub graph_doc_string: Option<String>,
    /// For the outputs that are declared with one.
    pub output_ranks: HashMap<String, usize>,
    /// For the inputs and outputs that are declared with a scale and a zero point.
    pub quantization: HashMap<String, Affine>,
    /// The files that hold its external data.
    pub data_files: Vec<PathBuf>,
}
