//! Models as their authors wrote them: reading, writing, and spelling their operators out in the IR.

mod bindings;
mod builder;
pub(crate) mod custom;
mod description;
mod inlining;
mod input;
mod model;
mod names;
mod node;
mod objective;
pub(crate) mod onnx;
pub(crate) mod operators;
mod order;
pub(crate) mod parameters;
mod refusals;
mod scopes;
mod subgraph;
mod value_type;
mod weights;

pub(crate) use bindings::{Bindings, Example, InputBinder};
pub use builder::ModelBuilder;
pub use custom::{CustomNode, CustomOperator};
pub(crate) use description::Description;
pub(crate) use inlining::Function;
pub use input::{Dim, ModelInput};
pub use model::Model;
pub(crate) use names::Names;
pub use node::Node;
pub(crate) use objective::Objective;
pub(crate) use parameters::{Annotations, Doubt, ExportedProgram, Kind, Provenance, Role, VIEWS};
pub(crate) use refusals::Refusals;
pub use subgraph::Subgraph;
pub(crate) use subgraph::{SubgraphPort, nested_nodes, rename};
pub use value_type::ValueType;
