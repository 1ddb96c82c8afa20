//! TfIdfVectorizer, which counts the n-grams of integer tokens.
//!
//! The pool becomes a trie. Its edges are sorted, so a binary search takes all the places in the input one level down.

use std::collections::BTreeMap;

use super::call::{Call, count, counts};
use super::definition::{Definition, define};
use super::indexing::{count_at_most, element_tuples};
use crate::error::{Result, ensure, invalid, unsupported};
use crate::ir::{Binary, Op, Value};
use crate::tensor::{DType, Element, Tensor};

pub(super) const OPERATORS: &[Definition] = &[define("TfIdfVectorizer", tf_idf)];

/// The number of a token that no n-gram has, and of a node from which none goes on. Others count from 1.
const NONE: i64 = 0;
const ROOT: i64 = 1;

/// An edge is named by its node times this, plus its token.
const NODE_STRIDE: i64 = 1 << 31;

struct Trie {
    /// The number of each token.
    tokens: BTreeMap<i64, i64>,
    /// The child for each edge.
    children: BTreeMap<i64, i64>,
    /// For each node, the place among the pool's n-grams of the one that ends there.
    grams: Vec<Option<usize>>,
    depth: usize,
}

impl Trie {
    fn read(c: &mut Call<'_>) -> Result<Self> {
        let pool = c.attribute::<Vec<i64>>("pool_int64s")?;
        let pool =
            pool.ok_or_else(|| unsupported!("only integer tokens are supported, in \"pool_int64s\""))?;
        let starts: Vec<i64> = c.required("ngram_counts")?;
        let tokens = pool.iter().copied().zip(1..).collect();
        let mut trie = Self { tokens, children: BTreeMap::new(), grams: vec![None; 2], depth: 0 };
        let mut grams = Vec::new();
        for (len, &start) in (1..).zip(&starts) {
            let end = starts.get(len).map_or(pool.len(), |&end| end as usize);
            let tokens = pool.get(start as usize..end).filter(|tokens| tokens.len() % len == 0);
            grams.extend(
                tokens.ok_or_else(|| invalid!("\"ngram_counts\" does not fit the pool"))?.chunks(len),
            );
        }
        ensure!(!grams.is_empty(), "the pool has no n-grams");
        for (place, gram) in grams.into_iter().enumerate() {
            trie.insert(gram, place);
        }
        Ok(trie)
    }

    fn insert(&mut self, gram: &[i64], place: usize) {
        let mut node = ROOT;
        for token in gram {
            node = *self.children.entry(node * NODE_STRIDE + self.tokens[token]).or_insert_with(|| {
                self.grams.push(None);
                self.grams.len() as i64 - 1
            });
        }
        self.grams[node as usize] = Some(place);
        self.depth = self.depth.max(gram.len());
    }

    /// For each of `nodes`, the entry of its n-gram in `list`, or `otherwise`.
    fn entries<T: Element>(&self, c: &mut Call<'_>, nodes: Value, list: &[T], otherwise: T) -> Result<Value> {
        ensure!(
            self.grams.iter().flatten().all(|&place| place < list.len()),
            "an n-gram has no index or no weight"
        );
        let table =
            c.table([self.grams.len()], |node| self.grams[node].map_or(otherwise, |place| list[place]))?;
        c.apply(Op::Gather { axis: 0 }, &[table, nodes])
    }
}

/// A map of integers, as constants.
#[derive(Clone, Copy)]
struct Lookup {
    keys: Value,
    /// The keys and the values again, each after one entry for what is below every key.
    padded: [Value; 2],
}

impl Lookup {
    fn new(c: &mut Call<'_>, map: &BTreeMap<i64, i64>) -> Result<Self> {
        let keys = c.constant(Tensor::new([1, map.len()], map.keys().copied().collect())?);
        let padded_keys = Tensor::vector([&NONE].into_iter().chain(map.keys()).copied().collect())?;
        let padded_values = Tensor::vector([&NONE].into_iter().chain(map.values()).copied().collect())?;
        Ok(Self { keys, padded: [c.constant(padded_keys), c.constant(padded_values)] })
    }

    /// The value for each of `sought`, or [`NONE`].
    fn get(self, c: &mut Call<'_>, sought: Value) -> Result<Value> {
        let row = c.reshape(sought, [1, c.ty(sought).elements()])?;
        let places =
            count_at_most(c, self.keys, row).and_then(|places| c.reshape(places, c.shape(sought)))?;
        let [keys, values] = self.padded.map(|list| c.apply(Op::Gather { axis: 0 }, &[list, places]));
        let (is_found, none) = (c.binary(Binary::Equal, keys?, sought)?, c.scalar(NONE));
        c.select(is_found, values?, none)
    }
}

fn tf_idf(c: &mut Call<'_>) -> Result<Value> {
    let (x, trie) = (c.input(0)?, Trie::read(c)?);
    let shape = c.shape(x);
    ensure!(c.dtype(x).is_integer() && shape.len() <= 2, "the input is {}, not rows of integers", c.ty(x));
    let rows = if let [rows, _] = shape[..] { rows } else { 1 };
    let tokens =
        c.cast(x, DType::I64).and_then(|x| c.reshape(x, [rows, shape.last().copied().unwrap_or(1)]))?;
    let nodes = find_grams(c, &trie, tokens)?;

    let columns: Vec<i64> = c.required("ngram_indexes")?;
    let width = counts("an n-gram's index", &columns, 0)?.into_iter().max().map_or(0, |last| last + 1);
    let sum = Some(Binary::Add);
    let (merge, is_weighted) =
        c.choice("mode", &[("TF", (sum, false)), ("IDF", (None, true)), ("TFIDF", (sum, true))])?;
    let weights = c.attribute::<Vec<f32>>("weights")?.filter(|weights| is_weighted && !weights.is_empty());
    let scores = trie.entries(c, nodes, &weights.unwrap_or_else(|| vec![1.0; columns.len()]), 0.0)?;
    // A spare column takes what is no n-gram.
    let tuples =
        trie.entries(c, nodes, &columns, width as i64).and_then(|columns| element_tuples(c, columns, 1))?;
    let zeros = c.zero(scores).and_then(|zero| c.expand(zero, [rows, width + 1]))?;
    let totals = c
        .apply(Op::ScatterNd(merge), &[zeros, tuples, scores])
        .and_then(|totals| c.slice(totals, 1, 0..width))?;
    if shape.len() == 2 { Ok(totals) } else { c.reshape(totals, [width]) }
}

/// For each row of `tokens`, the node that each of its n-grams leads to.
fn find_grams(c: &mut Call<'_>, trie: &Trie, tokens: Value) -> Result<Value> {
    let shortest = count("min_gram_length", c.required("min_gram_length")?, 1)?;
    let longest = count("max_gram_length", c.required("max_gram_length")?, shortest)?.min(trie.depth);
    let longest_step = count("max_skip_count", c.required("max_skip_count")?, 0)? + 1;
    let (rows, len) = (c.shape(tokens)[0], c.shape(tokens)[1]);
    let tokens = Lookup::new(c, &trie.tokens)?.get(c, tokens)?;
    let children = Lookup::new(c, &trie.children)?;
    let (root, stride) = (c.scalar(ROOT), c.scalar(NODE_STRIDE));
    // There may be no others to join.
    let mut found = vec![c.slice(tokens, 1, 0..0)?];
    for step in 1..=if rows == 0 || longest == 1 { 1 } else { longest_step.min(len) } {
        let mut nodes = c.expand(root, [rows, len])?;
        for gram_len in (1..=longest).take_while(|gram_len| (gram_len - 1) * step < len) {
            let offset = (gram_len - 1) * step;
            let (parents, next) = (c.slice(nodes, 1, 0..len - offset)?, c.slice(tokens, 1, offset..len)?);
            let edges =
                c.binary(Binary::Mul, parents, stride).and_then(|base| c.binary(Binary::Add, base, next))?;
            nodes = children.get(c, edges)?;
            // A single token is the same whatever the step.
            if gram_len >= shortest && (gram_len > 1 || step == 1) {
                found.push(nodes);
            }
        }
    }
    c.apply(Op::Concat { axis: 1 }, &found)
}
