//! Tells which values depend on the caller's data, and gives each node the earliest turn at which it can run.
//!
//! A block is the model's own graph or a subgraph. In each, segments take the odd turns and the host the even ones, and
//! whatever comes from outside is ready at turn 0.

use foldhash::HashMap;

use super::SequenceOp;
use crate::error::{Context, Error, Result, ensure, invalid};
use crate::frontend::operators::Attribute;
use crate::frontend::{Model, Node, Subgraph};
use crate::ir::Constant;
use crate::tensor::Tensors;

/// The number of the model's own block.
pub(super) const TOP: usize = 0;

/// A later kind is one that less is known about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// It follows from weights, shapes and settings, so any segment that needs it folds it for itself.
    Known,
    /// The shape or the size of a value that is not known. It is a setting of any later segment that needs it.
    Measure,
    Data,
    /// A sequence or an optional, which only the host handles.
    Container,
}

/// Where a value comes from. A weight has no origin.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub kind: Kind,
    pub block: usize,
    pub turn: usize,
    /// A position in [`Analysis::nodes`]. An input of its block has none.
    pub node: Option<usize>,
}

pub(super) struct PlacedNode<'a> {
    pub node: &'a Node,
    pub turn: usize,
    /// The data whose values it needs before it is planned.
    pub settings: Vec<&'a str>,
    pub role: Role<'a>,
}

pub(super) enum Role<'a> {
    /// It is part of a segment.
    Planned,
    /// For true, and then for false.
    Branch([Nested<'a>; 2]),
    Loop(Nested<'a>),
    Sequence(SequenceOp),
}

#[derive(Clone, Copy)]
pub(super) struct Nested<'a> {
    pub block: usize,
    pub graph: &'a Subgraph,
}

pub(super) struct Analysis<'a> {
    pub model: &'a Model,
    pub weights: HashMap<&'a str, Constant>,
    pub origins: HashMap<&'a str, Origin>,
    /// Those of all blocks, each after whatever it reads.
    pub nodes: Vec<PlacedNode<'a>>,
    /// The positions of each block's own nodes.
    pub blocks: Vec<Vec<usize>>,
}

/// The first of the segments' turns that is not before `turn`.
pub(super) fn segment_turn(turn: usize) -> usize {
    turn | 1
}

/// Likewise of the host's.
fn host_turn(turn: usize) -> usize {
    turn.next_multiple_of(2)
}

impl<'a> Analysis<'a> {
    pub fn of(model: &'a Model, constants: &'a Tensors) -> Result<Self> {
        let weights = model.weights.iter().map(|(name, weight)| (name.as_str(), weight.clone()));
        let constant_inputs = constants.iter().map(|(name, tensor)| (name, tensor.clone().into()));
        let mut analysis = Self {
            model,
            weights: weights.chain(constant_inputs).collect(),
            origins: HashMap::default(),
            nodes: Vec::with_capacity(model.nodes.len()),
            blocks: Vec::new(),
        };
        let inputs = model.inputs.iter().filter(|input| constants.get(&input.name).is_none());
        analysis.add_block(inputs.map(|input| (input.name(), Kind::Data)).collect(), &model.nodes)?;
        Ok(analysis)
    }

    /// Whether the block is just one segment.
    pub fn is_flat(&self, block: usize) -> bool {
        self.blocks[block].iter().all(|&node| self.nodes[node].turn == 1)
    }

    pub fn kind(&self, name: &str) -> Kind {
        self.origins.get(name).map_or(Kind::Known, |origin| origin.kind)
    }

    /// The turn of `block` at which the value is made.
    pub fn turn(&self, block: usize, name: &str) -> usize {
        self.origins.get(name).filter(|origin| origin.block == block).map_or(0, |origin| origin.turn)
    }

    fn add_block(&mut self, inputs: Vec<(&'a str, Kind)>, nodes: &'a [Node]) -> Result<usize> {
        let block = self.blocks.len();
        self.blocks.push(Vec::new());
        self.origins.extend(
            inputs.into_iter().map(|(name, kind)| (name, Origin { kind, block, turn: 0, node: None })),
        );
        for node in nodes {
            self.add_node(block, node).context(|| node.describe())?;
        }
        Ok(block)
    }

    fn add_node(&mut self, block: usize, node: &'a Node) -> Result<()> {
        let mut settings = Vec::new();
        let (role, kinds) = match (&node.op_type[..], SequenceOp::of(node)?) {
            _ if node.custom.is_some() => (Role::Planned, vec![Kind::Data]),
            ("If", _) => self.add_branches(node, &mut settings)?,
            ("Loop", _) => self.add_loop(node)?,
            ("Identity", _) if node.input_names().any(|name| self.kind(name) == Kind::Container) => {
                (Role::Sequence(SequenceOp::Wrap), vec![Kind::Container])
            }
            (_, Some(op)) => {
                (Role::Sequence(op), vec![if op.gives_tensor() { Kind::Data } else { Kind::Container }])
            }
            _ => (Role::Planned, vec![self.planned_kind(node, &mut settings)]),
        };
        let inputs_made = node.input_names().map(|name| self.turn(block, name)).max().unwrap_or(0);
        let settings_read = settings.iter().map(|name| host_turn(self.turn(block, name))).max().unwrap_or(0);
        let turn = match role {
            Role::Planned => segment_turn(inputs_made.max(settings_read)),
            _ => host_turn(inputs_made),
        };
        let position = self.nodes.len();
        for (output, name) in node.outputs.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let kind = *kinds.get(output).or(kinds.last()).unwrap_or(&Kind::Data);
            self.origins.insert(name, Origin { kind, block, turn, node: Some(position) });
        }
        self.blocks[block].push(position);
        self.nodes.push(PlacedNode { node, turn, settings, role });
        Ok(())
    }

    /// The kind of an ordinary node's outputs. Those of its settings that are data go into `settings`.
    fn planned_kind(&self, node: &'a Node, settings: &mut Vec<&'a str>) -> Kind {
        settings.extend(node.setting_names().filter(|name| self.kind(name) >= Kind::Data));
        let reads_data =
            node.input_names().any(|name| self.kind(name) >= Kind::Data && !settings.contains(&name));
        match &node.op_type[..] {
            _ if node.is_random() => Kind::Data,
            _ if !reads_data => Kind::Known,
            "Shape" | "Size" => Kind::Measure,
            _ => Kind::Data,
        }
    }

    /// An `If` whose condition is known is spelt out within a segment, unless a branch needs cuts of its own.
    fn add_branches(&mut self, node: &'a Node, settings: &mut Vec<&'a str>) -> Result<(Role<'a>, Vec<Kind>)> {
        ensure!(
            matches!(&node.inputs[..], [condition] if !condition.is_empty()),
            "it takes just a condition"
        );
        let mut kinds = vec![Kind::Known; node.output_count()];
        let mut add_branch = |name| {
            let graph = subgraph(node, name)?;
            ensure!(graph.inputs.is_empty(), "{name} has inputs");
            check_output_count(node, graph.outputs.len())?;
            let block = self.add_block(Vec::new(), &graph.nodes)?;
            for (kind, output) in kinds.iter_mut().zip(&graph.outputs) {
                *kind = self.kind(&output.name).max(*kind);
            }
            Ok::<_, Error>(Nested { block, graph })
        };
        let branches = [add_branch("then_branch")?, add_branch("else_branch")?];

        let least_known = kinds.iter().copied().max().unwrap_or(Kind::Known);
        if self.kind(&node.inputs[0]) >= Kind::Data
            || least_known == Kind::Container
            || !branches.iter().all(|branch| self.is_flat(branch.block))
        {
            return Ok((
                Role::Branch(branches),
                kinds.into_iter().map(|kind| kind.max(Kind::Data)).collect(),
            ));
        }
        let inner = branches.iter().flat_map(|branch| &self.blocks[branch.block]);
        settings.extend(inner.flat_map(|&inner| &self.nodes[inner].settings));
        Ok((Role::Planned, vec![if least_known == Kind::Data { Kind::Data } else { Kind::Known }]))
    }

    fn add_loop(&mut self, node: &'a Node) -> Result<(Role<'a>, Vec<Kind>)> {
        let graph = subgraph(node, "body")?;
        let carried = node.inputs.get(2..).unwrap_or_default();
        ensure!(carried.iter().all(|name| !name.is_empty()), "the first value of a carried one is missing");
        ensure!(
            graph.inputs.len() == 2 + carried.len() && graph.outputs.len() > carried.len(),
            "a body with {} inputs and {} outputs cannot carry {} values",
            graph.inputs.len(),
            graph.outputs.len(),
            carried.len()
        );
        check_output_count(node, graph.outputs.len() - 1)?;

        let mut kinds: Vec<_> = carried.iter().map(|name| self.kind(name).max(Kind::Data)).collect();
        let names = graph.inputs.iter().map(|input| input.name.as_str());
        let inputs = names.zip([Kind::Data; 2].into_iter().chain(kinds.iter().copied())).collect();
        let block = self.add_block(inputs, &graph.nodes)?;
        kinds.push(Kind::Data);
        Ok((Role::Loop(Nested { block, graph }), kinds))
    }
}

fn subgraph<'a>(node: &'a Node, name: &str) -> Result<&'a Subgraph> {
    match node.attribute_named(name) {
        Some(Attribute::Subgraph(graph)) => Ok(graph),
        _ => Err(invalid!("attribute {name:?} must be a graph")),
    }
}

fn check_output_count(node: &Node, made: usize) -> Result<()> {
    ensure!(node.output_count() <= made, "there are {} outputs, where {made} are made", node.output_count());
    Ok(())
}
