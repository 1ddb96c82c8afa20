//! Operators that users define.

use std::fmt;
use std::sync::Arc;

use super::operators::{Attribute, AttributeReader, AttributeType};
use crate::error::{BoxedError, Error, Result, catching_panics, ensure, invalid, unsupported};
use crate::ir::CustomKernel;
use crate::tensor::TensorType;

type Definition = dyn Fn(&mut CustomNode<'_>) -> Result<CustomKernel, BoxedError> + Send + Sync;

/// An ONNX operator of one's own. Its nodes are planned like any others, but never folded, fused or
/// differentiated.
///
/// ```
/// use anabranch::{CompileOptions, CustomKernel, CustomOperator, DType, ModelBuilder, Node};
///
/// let scale = CustomOperator::new("com.example", "Scale", |node| {
///     let factor: f32 = node.attribute("factor")?.unwrap_or(1.0);
///     Ok(CustomKernel::new([node.input(0)?.clone()], move |[x], [y]| {
///         y.values::<f32>()?.iter_mut().zip(x.values::<f32>()?).for_each(|(y, x)| *y = x * factor);
///         Ok(())
///     }))
/// });
/// let model = ModelBuilder::new(20)
///     .operator(scale)
///     .input("x", DType::F32, [2])
///     .node(Node::new("com.example.Scale", &["x"], &["y"]).attribute("factor", 3.0))
///     .output("y")
///     .build()?;
/// let mut y = [0f32; 2];
/// model.compile(&CompileOptions::new())?.run_into(&[(&[1f32, 2.]).into()], &mut [(&mut y).into()])?;
/// assert_eq!(y, [3., 6.]);
/// # Ok::<(), anabranch::Error>(())
/// ```
#[derive(Clone)]
pub struct CustomOperator {
    name: String,
    define: Arc<Definition>,
}

impl CustomOperator {
    /// The operator `op_type` of `domain`. In ONNX's own domain, `""`, it replaces any of ours by that name.
    /// `define` is called for each node whenever a model is compiled.
    pub fn new(
        domain: &str,
        op_type: &str,
        define: impl Fn(&mut CustomNode<'_>) -> Result<CustomKernel, BoxedError> + Send + Sync + 'static,
    ) -> Self {
        Self { name: qualified(domain, op_type), define: Arc::new(define) }
    }

    /// What a [`Node`](crate::Node) calls it: `DOMAIN.OP_TYPE`, or in ONNX's own domain, `OP_TYPE`.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn kernel_for(
        &self,
        inputs: &[&TensorType],
        attributes: &[(String, Attribute)],
        output_count: usize,
    ) -> Result<CustomKernel> {
        let mut node = CustomNode { inputs, attributes: AttributeReader::new(attributes) };
        let kernel = catching_panics(|| (self.define)(&mut node).map_err(Error::from_user))?;
        if let Some(name) = node.attributes.first_unread() {
            return Err(unsupported!("the operator's definition does not read the attribute {name:?}"));
        }
        ensure!(
            inputs.len() == kernel.reads,
            "there are {} input(s), and the kernel takes {}",
            inputs.len(),
            kernel.reads
        );
        let made = kernel.outputs.len();
        ensure!(output_count <= made, "there are {output_count} outputs, and the kernel makes {made}");
        Ok(kernel)
    }
}

pub(crate) fn is_default_domain(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

pub(crate) fn qualified(domain: &str, op_type: &str) -> String {
    if is_default_domain(domain) { op_type.to_owned() } else { format!("{domain}.{op_type}") }
}

impl fmt::Debug for CustomOperator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CustomOperator").field(&self.name).finish()
    }
}

/// A node of a [`CustomOperator`], with its inputs' shapes known.
#[derive(Debug)]
pub struct CustomNode<'a> {
    inputs: &'a [&'a TensorType],
    attributes: AttributeReader<'a>,
}

impl<'a> CustomNode<'a> {
    /// The types of the inputs, but for optional ones that the node leaves out.
    pub fn inputs(&self) -> &'a [&'a TensorType] {
        self.inputs
    }

    /// One of the [`inputs`](Self::inputs).
    pub fn input(&self, position: usize) -> Result<&'a TensorType> {
        self.inputs.get(position).copied().ok_or_else(|| invalid!("input {position} is missing"))
    }

    /// Takes an attribute, as the type inside one of [`Attribute`]'s kinds. One that is never taken is an error.
    pub fn attribute<T: AttributeType>(&mut self, name: &str) -> Result<Option<T>> {
        self.attributes.take(name)
    }
}
