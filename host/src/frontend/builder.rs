//! Assembles and checks a model, whether it comes from Rust or from a file.

use std::collections::{HashMap, HashSet};

use super::inlining::inline;
use super::{Dim, Function, Model, ModelInput, Node, Provenance, Refusals, nested_nodes};
use crate::error::{Result, ensure, unsupported};
use crate::frontend::CustomOperator;
use crate::frontend::operators::{Dialect, OPSETS};
use crate::tensor::{DType, Tensor};

/// Makes a [`Model`] in Rust, from ONNX's operators.
///
/// ```
/// use anabranch::{CompileOptions, DType, ModelBuilder, Node, Tensor};
///
/// let model = ModelBuilder::new(20)
///     .input("x", DType::F32, [1, 2])
///     .weight("w", Tensor::new([2, 2], vec![1f32, 0., 0., -1.])?)
///     .node(Node::new("MatMul", &["x", "w"], &["h"]))
///     .node(Node::new("LeakyRelu", &["h"], &["y"]).attribute("alpha", 0.5))
///     .output("y")
///     .build()?;
/// let mut y = [0f32; 2];
/// model.compile(&CompileOptions::new())?.run_into(&[(&[3f32, 4.]).into()], &mut [(&mut y).into()])?;
/// assert_eq!(y, [3., -2.]);
/// # Ok::<(), anabranch::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ModelBuilder {
    model: Model,
    operators: Vec<CustomOperator>,
    functions: HashMap<String, Function>,
}

impl ModelBuilder {
    /// An empty model whose operators mean what they do in this version of ONNX's operator set.
    pub fn new(opset: i64) -> Self {
        Self::in_dialect(
            Dialect { opset, is_from_pytorch: false, has_exporter: false },
            Provenance::default(),
        )
    }

    pub(crate) fn in_dialect(dialect: Dialect, provenance: Provenance) -> Self {
        Self {
            model: Model { provenance, ..Model::empty(dialect) },
            operators: Vec::new(),
            functions: HashMap::new(),
        }
    }

    /// Adds an input.
    pub fn input<D: Into<Dim>>(self, name: &str, dtype: DType, dims: impl IntoIterator<Item = D>) -> Self {
        self.declared_input(ModelInput {
            name: name.to_owned(),
            dtype,
            dims: Some(dims.into_iter().map(D::into).collect()),
        })
    }

    /// Adds a constant.
    pub fn weight(mut self, name: &str, tensor: Tensor) -> Self {
        self.model.weights.push((name.to_owned(), tensor.into()));
        self
    }

    /// Adds a node. Nodes may come in any order.
    pub fn node(mut self, node: Node) -> Self {
        self.model.nodes.push(node);
        self
    }

    /// Makes an operator of one's own known. Of two with one name, the later counts.
    pub fn operator(mut self, operator: CustomOperator) -> Self {
        self.operators.push(operator);
        self
    }

    /// Makes a value an output.
    pub fn output(self, name: &str) -> Self {
        self.declared_output(name, None)
    }

    /// Gives the model's own functions, by the operator that calls each.
    pub(crate) fn functions(self, functions: HashMap<String, Function>) -> Self {
        Self { functions, ..self }
    }

    pub(crate) fn declared_input(mut self, input: ModelInput) -> Self {
        self.model.inputs.push(input);
        self
    }

    pub(crate) fn declared_output(mut self, name: &str, dtype: Option<DType>) -> Self {
        self.model.outputs.push((name.to_owned(), dtype));
        self
    }

    /// Checks that the operators exist and that the values join up with no cycle. Shapes and attributes are
    /// checked when the model is compiled.
    pub fn build(self) -> Result<Model> {
        let mut model = self.model;
        inline(&mut model, &self.functions)?;
        check_operators(&model, &self.operators)?;
        let mut named = HashSet::new();
        model.outputs.retain(|(name, _)| named.insert(name.clone()));
        ensure!(!model.outputs.is_empty(), "the model has no outputs");
        model.link(&self.operators)?;
        Ok(model)
    }
}

fn check_operators(model: &Model, custom: &[CustomOperator]) -> Result<()> {
    let (opset, mut refusals) = (model.dialect.opset, Refusals::default());
    nested_nodes(&model.nodes).for_each(|node| refusals.add_operator(&node.op_type, custom));
    refusals.check()?;
    if !OPSETS.contains(&opset) {
        return Err(unsupported!(
            "the model uses opset {opset}; opsets {} to {} are supported",
            OPSETS.start(),
            OPSETS.end()
        ));
    }
    Ok(())
}
