//! Makes what a decoder computes from the length of its past follow the cache's live length.
//!
//! The model's own nodes stay, and see an empty past, so all their shapes are known. Each of their results that a longer
//! past would change, and that the tokens meet, gets a *live* twin that the run computes.

use std::collections::{HashMap, HashSet};

use super::editor::{Editor, call, cast};
use super::probe::Probe;
use super::probes::Probes;
use crate::error::{Context, Result, ensure, invalid};
use crate::frontend::{Model, Node};
use crate::tensor::Tensor;

/// Rewrites the nodes that `logits` and the caches depend on. `source` is the model that was probed.
pub(super) fn make_live(
    source: &Model,
    logits: &str,
    probes: &Probes<'_>,
    editor: &mut Editor,
) -> Result<()> {
    let readers = find_readers(logits, probes, editor)?;
    let producers =
        source.nodes.iter().flat_map(|node| node.output_names().map(move |name| (name, node))).collect();
    editor.label = "positions".to_owned();
    let mut twins = Twins { probes, editor, names: HashMap::new(), pending: Vec::new(), tables: Vec::new() };
    for position in readers {
        let mut node = twins.editor.model.nodes[position].clone();
        twins.read_live(&mut node);
        twins.editor.model.nodes[position] = node;
    }
    twins.define_all(&producers)
}

/// The positions of the nodes that combine the tokens with a value that varies.
fn find_readers(logits: &str, probes: &Probes<'_>, editor: &Editor) -> Result<Vec<usize>> {
    let nodes = &editor.model.nodes;
    let made =
        nodes.iter().enumerate().flat_map(|(at, node)| node.output_names().map(move |name| (name, at)));
    let (producers, small) = (HashMap::<_, _>::from_iter(made), probes.small());
    let mut pending: Vec<_> =
        editor.caches.iter().map(|cache| cache.output.as_str()).chain([logits]).collect();
    let (mut seen, mut readers) = (HashSet::new(), Vec::new());
    while let Some(name) = pending.pop() {
        let Some(&position) = producers.get(name).filter(|&&position| seen.insert(position)) else {
            continue;
        };
        let (node, mut reads_varying) = (&nodes[position], false);
        for input in node.input_names() {
            match small.value(input) {
                Some(value) if small.is_past(value) => {
                    return Err(invalid!(
                        "{} reads {input:?}, and is no attention that is known",
                        node.describe()
                    ));
                }
                Some(value) if small.program.is_constant(value) => reads_varying |= varies(probes, input),
                _ => pending.push(input),
            }
        }
        if reads_varying {
            let is_setting = node.setting_names().any(|name| varies(probes, name));
            ensure!(!is_setting && !node.is_control(), "{} changes with the text's length", node.describe());
            readers.push(position);
        }
    }
    Ok(readers)
}

/// Whether a folded value depends on the length of the past.
fn varies(probes: &Probes<'_>, name: &str) -> bool {
    let constant = |probe: &Probe<'_>| probe.program.constant(probe.value(name)?).cloned();
    let differs = |probe: &Probe<'_>| match (constant(probe), constant(probes.first(probe.rows))) {
        (Some(own), Some(first)) => own != first && !is_same(&own.values(), &first.values()),
        _ => true,
    };
    constant(probes.small()).is_some() && probes.all().iter().any(differs)
}

fn is_same(a: &Tensor, b: &Tensor) -> bool {
    a.ty() == b.ty() && a.bytes() == b.bytes()
}

struct Twins<'a> {
    probes: &'a Probes<'a>,
    editor: &'a mut Editor,
    /// For each value that needs a twin, the twin's name.
    names: HashMap<String, String>,
    /// The values whose twins no node makes yet.
    pending: Vec<String>,
    /// Each layer may have its own copy of one table.
    tables: Vec<(Tensor, String)>,
}

impl Twins<'_> {
    /// Makes `node` read the twins of its inputs that vary.
    fn read_live(&mut self, node: &mut Node) {
        for input in node.inputs.iter_mut().filter(|input| varies(self.probes, input)) {
            let twin = self.names.entry(input.clone()).or_insert_with(|| {
                self.pending.push(input.clone());
                self.editor.fresh(input)
            });
            input.clone_from(twin);
        }
    }

    fn define_all(mut self, producers: &HashMap<&str, &Node>) -> Result<()> {
        while let Some(name) = self.pending.pop() {
            let twin = self.names[&name].clone();
            self.define(&name, &twin, producers.get(name.as_str()).copied())
                .context(|| format!("{name:?}"))?;
        }
        Ok(())
    }

    fn define(&mut self, name: &str, twin: &str, producer: Option<&Node>) -> Result<()> {
        ensure!(self.keeps_shape(name), "it grows with the text, and is no mask of an attention");
        let [many, one] = [self.probes.small().rows, 1].map(|rows| self.probes.first(rows).known(name));
        let (many, one) = many.zip(one).expect("a value that keeps its shape is known");
        // A rule for the whole of a step, such as LongRoPE's, would depend on how the prompt is cut into chunks.
        let is_per_token = self.probes.small().rows == 1 || many.ty() != one.ty();
        if let Some(slope) = self.slope(name).filter(|_| is_per_token || is_same(many, one)) {
            let past = self.editor.past();
            let past = self.editor.add(cast(&past, many.dtype()));
            let slope = self.editor.constant(Tensor::saturated(many.dtype(), slope));
            let shift = self.editor.apply("Mul", &[&past, &slope]);
            self.editor.define(twin, call("Add", &[name, &shift]));
            return Ok(());
        }
        match producer.filter(|_| is_per_token) {
            Some(node) if self.can_repeat(node) => {
                self.repeat(node, name, twin);
                Ok(())
            }
            Some(node) => self.look_up(node, name, twin),
            None => {
                Err(invalid!("it follows the length of the whole text, and not the position of each token"))
            }
        }
    }

    /// Whether the value is known, and has the same type whatever the length of the past.
    fn keeps_shape(&self, name: &str) -> bool {
        self.pairs(name).all(|(_, pair)| pair.is_some_and(|[own, first]| own.ty() == first.ty()))
    }

    /// For each probe, its past, the value there, and the value with no past.
    fn pairs(&self, name: &str) -> impl Iterator<Item = (usize, Option<[&Tensor; 2]>)> {
        self.probes.all().iter().map(move |probe| {
            let pair = probe.known(name).zip(self.probes.first(probe.rows).known(name));
            (probe.past, pair.map(Into::into))
        })
    }

    /// What each token of the past adds to every element of an integer value, if that is one number.
    fn slope(&self, name: &str) -> Option<f64> {
        let (past, [own, first]) =
            self.pairs(name).find_map(|(past, pair)| Some((past, pair.filter(|_| past > 0)?)))?;
        let slope = (own.iter_f64().next()? - first.iter_f64().next()?) / past as f64;
        let fits = |(past, pair): (usize, Option<[&Tensor; 2]>)| {
            pair.is_some_and(|[own, first]| {
                own.iter_f64().eq(first.iter_f64().map(|x| x + slope * past as f64))
            })
        };
        // A position may have been made as a float.
        let can_add = own.dtype().bytes() >= 4 && slope.fract() == 0.0;
        (can_add && self.pairs(name).all(fits)).then_some(slope)
    }

    /// Whether the run can do what `node` does.
    fn can_repeat(&self, node: &Node) -> bool {
        let is_steady = |name| !varies(self.probes, name);
        !node.is_control()
            && node.setting_names().all(is_steady)
            && node.input_names().all(|name| is_steady(name) || self.keeps_shape(name))
    }

    /// Makes the twin by a copy of `node` that reads twins.
    fn repeat(&mut self, node: &Node, name: &str, twin: &str) {
        let mut copy = node.clone().named(node.label());
        self.read_live(&mut copy);
        for output in copy.outputs.iter_mut().filter(|output| !output.is_empty()) {
            *output = if output == name { twin.to_owned() } else { self.editor.fresh("unused") };
        }
        self.editor.model.nodes.push(copy);
    }

    /// Makes the twin where `node` picks a row for each position from a table, which may be cut to the text's length.
    fn look_up(&mut self, node: &Node, name: &str, twin: &str) -> Result<()> {
        let (small, table) =
            (self.probes.small(), node.inputs.first().and_then(|name| self.probes.full().known(name)));
        let row_len = small.known(name).map_or(0, |rows| rows.ty().elements() / small.rows);
        let has_rows = |table: &&Tensor| {
            let row_bytes = row_len * table.dtype().bytes();
            self.probes.all().iter().all(|probe| {
                let rows = table.bytes().get(probe.past * row_bytes..probe.total() * row_bytes);
                probe.known(name).is_some_and(|own| own.dtype() == table.dtype() && Some(own.bytes()) == rows)
            })
        };
        let table =
            table.filter(has_rows).ok_or_else(|| invalid!("it is no function of each token's position"))?;
        let table = self.table(table);
        let table = self.editor.reshape(&table, &[-1, row_len as i64])?;
        let (past, rows) = (self.editor.past(), self.editor.row_numbers());
        let positions = self.editor.apply("Add", &[&rows, &past]);
        let (rows, shape) =
            (self.editor.apply("Gather", &[&table, &positions]), self.editor.apply("Shape", &[name]));
        self.editor.define(twin, call("Reshape", &[&rows, &shape]));
        Ok(())
    }

    fn table(&mut self, table: &Tensor) -> String {
        if let Some((_, name)) = self.tables.iter().find(|(other, _)| is_same(other, table)) {
            return name.clone();
        }
        let name = self.editor.constant(table.clone());
        self.tables.push((table.clone(), name.clone()));
        name
    }
}
