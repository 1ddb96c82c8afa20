//! TfIdfVectorizer, which counts the n-grams of integer tokens.
//!
//! The pool becomes a trie. Its edges are sorted, so a binary search takes all the places in the input one level down.

use std::collections::BTreeMap;

use super::call::{Call, count};
use super::definition::{Definition, define};
use super::indexing::{count_at_most, element_tuples};
use crate::error::{Result, ensure, invalid, unsupported};
use crate::ir::{Binary, Op, Value};
use crate::tensor::{DType, Tensor};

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
    /// For each node, the column that counts it. A spare one after the last takes what is no n-gram.
    columns: Vec<i64>,
    width: usize,
    depth: usize,
}

impl Trie {
    fn read(c: &mut Call<'_>) -> Result<Self> {
        let pool = c.attribute::<Vec<i64>>("pool_int64s")?;
        let pool =
            pool.ok_or_else(|| unsupported!("only integer tokens are supported, in \"pool_int64s\""))?;
        let (starts, columns): (Vec<i64>, Vec<i64>) =
            (c.required("ngram_counts")?, c.required("ngram_indexes")?);
        let mut width = 0;
        for &column in &columns {
            width = width.max(count("an n-gram's index", column, 0)? + 1);
        }
        let tokens = pool.iter().copied().zip(1..).collect();
        let mut trie =
            Self { tokens, children: BTreeMap::new(), columns: vec![width as i64; 2], width, depth: 0 };
        let mut columns = columns.into_iter();
        for (at, &start) in starts.iter().enumerate() {
            let end = starts.get(at + 1).map_or(pool.len(), |&end| end as usize);
            let grams = pool.get(start as usize..end).filter(|grams| grams.len() % (at + 1) == 0);
            for gram in
                grams.ok_or_else(|| invalid!("\"ngram_counts\" does not fit the pool"))?.chunks(at + 1)
            {
                trie.insert(gram, columns.next().ok_or_else(|| invalid!("an n-gram has no index"))?);
            }
        }
        ensure!(trie.depth > 0, "the pool has no n-grams");
        Ok(trie)
    }

    fn insert(&mut self, gram: &[i64], column: i64) {
        let mut node = ROOT;
        for token in gram {
            node = *self.children.entry(node * NODE_STRIDE + self.tokens[token]).or_insert_with(|| {
                self.columns.push(self.width as i64);
                self.columns.len() as i64 - 1
            });
        }
        self.columns[node as usize] = column;
        self.depth = self.depth.max(gram.len());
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
    let (shape, width) = (c.shape(x), trie.width);
    ensure!(c.dtype(x).is_integer() && shape.len() <= 2, "the input is {}, not rows of integers", c.ty(x));
    let rows = if let [rows, _] = shape[..] { rows } else { 1 };
    let tokens =
        c.cast(x, DType::I64).and_then(|x| c.reshape(x, [rows, shape.last().copied().unwrap_or(1)]))?;
    let counts = count_grams(c, &trie, tokens)?;
    let mut scores = c.reshape(counts, &[rows, width][usize::from(shape.len() < 2)..])?;
    let (is_binary, is_weighted) =
        c.choice("mode", &[("TF", (false, false)), ("IDF", (true, true)), ("TFIDF", (false, true))])?;
    if is_binary {
        scores = c.with_float(Binary::Min, scores, 1.0)?;
    }
    let weights = c.attribute_or("weights", Vec::<f32>::new())?;
    if !is_weighted || weights.is_empty() {
        return Ok(scores);
    }
    ensure!(weights.len() >= width, "there are {} weights for {width} columns", weights.len());
    let weights = c.table([width], |column| weights[column])?;
    c.binary(Binary::Mul, scores, weights)
}

/// For each row of `tokens`, how often the n-grams of each column occur.
fn count_grams(c: &mut Call<'_>, trie: &Trie, tokens: Value) -> Result<Value> {
    let shortest = count("min_gram_length", c.required("min_gram_length")?, 1)?;
    let longest = count("max_gram_length", c.required("max_gram_length")?, shortest)?.min(trie.depth);
    let longest_step = count("max_skip_count", c.required("max_skip_count")?, 0)? + 1;
    let (rows, len) = (c.shape(tokens)[0], c.shape(tokens)[1]);
    let tokens = Lookup::new(c, &trie.tokens)?.get(c, tokens)?;
    let (children, columns) =
        (Lookup::new(c, &trie.children)?, c.constant(Tensor::vector(trie.columns.clone())?));
    let (root, stride) = (c.scalar(ROOT), c.scalar(NODE_STRIDE));
    // The nodes of all the n-grams that count, after an empty start.
    let mut found = vec![c.slice(tokens, 1, 0..0)?];
    for step in 1..=longest_step.min(if rows == 0 { 0 } else { len }) {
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
    let found = c.apply(Op::Concat { axis: 1 }, &found)?;
    let tuples =
        c.apply(Op::Gather { axis: 0 }, &[columns, found]).and_then(|found| element_tuples(c, found, 1))?;
    let (zero, one) = (c.scalar(0f32), c.scalar(1f32));
    let inputs = [c.expand(zero, [rows, trie.width + 1])?, tuples, c.expand(one, c.shape(found))?];
    let counts = c.apply(Op::ScatterNd(Some(Binary::Add)), &inputs)?;
    c.slice(counts, 1, 0..trie.width)
}
