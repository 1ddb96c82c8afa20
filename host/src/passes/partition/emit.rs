//! Turns the analysis into stages. It works from the outputs back, so a value gets a slot only if a later stage reads it.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::analysis::{Analysis, Nested, PlacedNode, Role, TOP, segment_turn};
use super::segment::Gathered;
use super::sunk_body::sunk_body;
use super::{Branch, Loop, Partition, Place, Scan, Segment, SegmentModel, Slot, Stage, Stages, SunkBody};
use crate::error::{Result, invalid};
use crate::frontend::{Dim, SubgraphPort};
use crate::ir::Alias;
use crate::tensor::{DType, TensorType};

struct Emitter<'a, 'b> {
    analysis: &'b Analysis<'a>,
    /// The positions of a run's inputs.
    inputs: HashMap<&'a str, usize>,
    slots: HashMap<&'a str, Slot>,
    slot_count: usize,
    segments: Vec<SegmentModel>,
    bodies: Vec<Option<SunkBody>>,
}

pub(super) fn partition(analysis: &Analysis<'_>, aliases: &[Alias]) -> Result<Partition> {
    let model = analysis.model;
    let variables = model.inputs.iter().map(|input| input.name());
    let variables: Vec<_> = variables.filter(|name| analysis.origins.contains_key(name)).collect();
    let find_state = |alias: &Alias| {
        let found = variables.iter().copied().find(|&name| name == alias.input);
        found.ok_or_else(|| invalid!("there is no input {:?} to use; there are {variables:?}", alias.input))
    };
    let state = aliases.iter().map(find_state).collect::<Result<Vec<_>>>()?;
    let mut emitter = Emitter {
        analysis,
        inputs: variables.iter().copied().filter(|name| !state.contains(name)).zip(0..).collect(),
        slots: HashMap::default(),
        slot_count: 0,
        segments: Vec::new(),
        bodies: Vec::new(),
    };

    let roots: Vec<_> = model.output_names().collect();
    let last_turn = segment_turn(roots.iter().map(|name| analysis.turn(TOP, name)).max().unwrap_or(0));
    let last =
        Gathered::new(analysis, &state, &roots, |origin| (origin.block, origin.turn) == (TOP, last_turn));
    let last_inputs = emitter.places(last.inputs.keys().copied().filter(|name| !state.contains(name)));
    let stages = Stages {
        list: emitter.block(TOP)?,
        slots: emitter.slot_count,
        state: state.iter().map(|name| emitter.slots.get(name).copied()).collect(),
        last_inputs,
    };
    let last = last.to_model(analysis, model.outputs.clone());
    Ok(Partition { stages, segments: emitter.segments, bodies: emitter.bodies, last })
}

impl<'a> Emitter<'a, '_> {
    fn new_slot(&mut self) -> Slot {
        self.slot_count += 1;
        self.slot_count - 1
    }

    /// Gives the value a slot, which asks an earlier stage to make it.
    fn slot(&mut self, name: &'a str) -> Slot {
        if !self.slots.contains_key(name) {
            let slot = self.new_slot();
            self.slots.insert(name, slot);
        }
        self.slots[name]
    }

    fn place(&mut self, name: &'a str) -> Place {
        match (self.inputs.get(name), self.analysis.weights.get(name)) {
            (Some(&position), _) => Place::Input(position),
            (_, Some(weight)) => Place::Constant(weight.values()),
            _ => Place::Slot(self.slot(name)),
        }
    }

    fn places(&mut self, names: impl IntoIterator<Item = &'a str>) -> Vec<Place> {
        names.into_iter().map(|name| self.place(name)).collect()
    }

    /// The slot of a node's output, if anything reads that.
    fn wanted(&self, output: Option<&String>) -> Option<Slot> {
        self.slots.get(output?.as_str()).copied()
    }

    /// The stages that make those of the block's values that have slots.
    fn block(&mut self, block: usize) -> Result<Vec<Stage>> {
        let analysis = self.analysis;
        let mut turns = BTreeMap::<_, Vec<_>>::new();
        for &node in &analysis.blocks[block] {
            turns.entry(analysis.nodes[node].turn).or_default().push(&analysis.nodes[node]);
        }
        let mut stages = Vec::new();
        for (turn, nodes) in turns.into_iter().rev() {
            if turn == segment_turn(turn) {
                stages.extend(self.segment(block, turn, &nodes));
                continue;
            }
            for placed in nodes.into_iter().rev() {
                if placed.node.output_names().any(|name| self.slots.contains_key(name)) {
                    stages.push(self.host_stage(placed)?);
                }
            }
        }
        stages.reverse();
        Ok(stages)
    }

    fn segment(&mut self, block: usize, turn: usize, nodes: &[&PlacedNode<'a>]) -> Option<Stage> {
        let made = nodes.iter().flat_map(|placed| placed.node.output_names());
        let roots: Vec<_> = made.filter(|name| self.slots.contains_key(name)).collect();
        if roots.is_empty() {
            return None;
        }
        let gathered =
            Gathered::new(self.analysis, &[], &roots, |origin| (origin.block, origin.turn) == (block, turn));
        let outputs = roots.iter().map(|&name| (name.to_owned(), None)).collect();
        self.segments.push(gathered.to_model(self.analysis, outputs));
        Some(Stage::Segment(Segment {
            number: self.segments.len() - 1,
            inputs: self.places(gathered.inputs.keys().copied()),
            outputs: roots.iter().map(|name| self.slots[name]).collect(),
        }))
    }

    fn host_stage(&mut self, placed: &PlacedNode<'a>) -> Result<Stage> {
        let node = placed.node;
        Ok(match placed.role {
            Role::Planned => unreachable!("its turn is a segment's"),
            Role::Sequence(op) => Stage::Sequence {
                label: node.describe(),
                op,
                inputs: self.places(node.input_names()),
                output: self
                    .wanted(node.outputs.first())
                    .ok_or_else(|| invalid!("{} has one output", node.describe()))?,
            },
            Role::Branch([yes, no]) => {
                let targets: Vec<_> = node.outputs.iter().map(|name| self.wanted(Some(name))).collect();
                Stage::Branch(Branch {
                    label: node.describe(),
                    condition: self.place(&node.inputs[0]),
                    branches: [self.nested(yes, &targets)?, self.nested(no, &targets)?],
                })
            }
            Role::Loop(body) => Stage::Loop(self.loop_stage(placed, body)?.into()),
        })
    }

    /// The stages of a subgraph, which leave each of its outputs in its target, if it has one.
    fn nested(&mut self, nested: Nested<'a>, targets: &[Option<Slot>]) -> Result<Vec<Stage>> {
        let mut copies = Vec::new();
        for (output, &target) in nested.graph.outputs.iter().zip(targets) {
            let (name, Some(to)) = (output.name.as_str(), target) else { continue };
            let origin = self.analysis.origins.get(name);
            let is_made_here =
                origin.is_some_and(|origin| origin.block == nested.block && origin.node.is_some());
            if is_made_here && !self.slots.contains_key(name) {
                self.slots.insert(name, to);
            } else {
                copies.push(Stage::Copy { from: self.place(name), to });
            }
        }
        let mut stages = self.block(nested.block)?;
        stages.extend(copies);
        Ok(stages)
    }

    fn loop_stage(&mut self, placed: &PlacedNode<'a>, body: Nested<'a>) -> Result<Loop> {
        let (node, graph) = (placed.node, body.graph);
        let carried = graph.inputs.len() - 2;
        let mut targets = vec![Some(self.new_slot())];
        let (mut scans, mut elements) = (Vec::new(), Vec::new());
        for (position, output) in graph.outputs[1..].iter().enumerate() {
            targets.push(match self.wanted(node.outputs.get(position)) {
                None if position < carried => Some(self.new_slot()),
                Some(stacked) if position >= carried => {
                    let element = self.new_slot();
                    scans.push(Scan { element, stacked, empty: empty_stack(output)? });
                    elements.push(output.name.as_str());
                    Some(element)
                }
                target => target,
            });
        }
        let body_inputs = graph.inputs.iter().map(|input| self.slot(&input.name)).collect();
        let stages = self.nested(body, &targets)?;
        let (sunk, captures) = sunk_body(self.analysis, body, &elements).unzip();
        self.bodies.push(sunk);

        let mut optional = |position: usize| {
            node.inputs.get(position).filter(|name| !name.is_empty()).map(|name| self.place(name))
        };
        let (trip_count, first_condition) = (optional(0), optional(1));
        let rank =
            |port: &SubgraphPort| usize::from(port.ty.dims.as_ref().is_some_and(|dims| !dims.is_empty()));
        let next: Vec<_> = targets[..=carried].iter().flatten().copied().collect();
        Ok(Loop {
            label: node.describe(),
            number: self.bodies.len() - 1,
            trip_count,
            first_condition,
            first_carried: self.places(node.inputs.iter().skip(2).map(String::as_str)),
            body_inputs,
            counter_ranks: [rank(&graph.inputs[0]), rank(&graph.inputs[1])],
            body: stages,
            next_condition: next[0],
            next_carried: next[1..].to_vec(),
            scans,
            captures: self.places(captures.unwrap_or_default()),
        })
    }
}

/// The stack of no elements, as far as the file declares their type.
fn empty_stack(element: &SubgraphPort) -> Result<TensorType> {
    let length = |dim: &Dim| if let Dim::Fixed(len) = *dim { len } else { 0 };
    let shape: Vec<_> = std::iter::once(0).chain(element.ty.dims.iter().flatten().map(length)).collect();
    TensorType::new(element.ty.dtype.unwrap_or(DType::F32), shape)
}
