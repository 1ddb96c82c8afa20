//! Finds the rule behind what an attention adds to its scores, and holds each probe to it.

use crate::error::{Result, ensure};
use crate::tensor::{Layout, Tensor};

/// A key whose bias is this far below that of the query's own key has no weight. Older models hide one with -10,000.
pub(super) const HIDDEN: f32 = -9_000.0;

/// How far a bias may be from the rule, as a share of the numbers that it was rounded among.
const TOLERANCE: f32 = 4.0 * f32::EPSILON;

/// What is added to the scores in one probe.
pub(super) struct Bias {
    past: usize,
    rows: usize,
    /// `[heads, rows, past + rows]`, with only one head if all are alike.
    values: Vec<f32>,
}

impl Bias {
    /// `bias` broadcasts to `scores`, which have the rows of one head after those of another.
    pub fn new(bias: &Tensor, scores: &[usize], past: usize, rows: usize) -> Result<Self> {
        let (layout, keys) = (Layout::dense(bias.shape()).broadcast(scores), past + rows);
        ensure!(
            scores.last() == Some(&keys) && layout.elements().is_multiple_of(rows * keys),
            "its softmax is not over the keys"
        );
        let mut starts: Vec<_> =
            (0..layout.elements()).step_by(keys).map(|first| layout.position(first)).collect();
        if starts.chunks(rows).all(|head| *head == starts[..rows]) {
            starts.truncate(rows);
        }
        let (elements, stride) = (bias.values::<f32>()?, layout.strides[scores.len() - 1] as usize);
        let row = |start: usize| (0..keys).map(move |key| elements[start + key * stride]);
        Ok(Self { past, rows, values: starts.into_iter().flat_map(row).collect() })
    }

    pub fn shows_later_keys(&self) -> bool {
        self.rows()
            .any(|(_, position, row)| row[position + 1..].iter().any(|bias| bias - row[position] > HIDDEN))
    }

    /// Each row, with its head and the position of its query.
    fn rows(&self) -> impl Iterator<Item = (usize, usize, &[f32])> + Clone {
        let rows = self.values.chunks(self.past + self.rows).enumerate();
        rows.map(|(number, row)| (number / self.rows, self.past + number % self.rows, row))
    }
}

/// A query sees its own key and those before it. A softmax ignores whatever is added to a whole row.
pub(super) struct Mask {
    /// How many keys it sees at most.
    pub window: Option<usize>,
    /// For each head, or one for all, what is added for the key at each position, as in ALiBi.
    key_bias: Vec<Vec<f32>>,
    /// The largest number that went into those.
    magnitude: f32,
}

impl Mask {
    /// The rule that the last query of `bias` follows.
    pub fn of(bias: &Bias) -> Self {
        let last = bias.past + bias.rows - 1;
        let rows = bias.rows().filter(|&(_, position, _)| position == last).map(|(_, _, row)| row);
        let is_seen = |&key: &usize| rows.clone().any(|row| row[key] - row[last] > HIDDEN);
        let first = (0..last).find(is_seen).unwrap_or(last);
        let relative = |row: &[f32]| (0..=last).map(|key| row[key.max(first)] - row[first]).collect();
        Self {
            window: (first > 0).then_some(last + 1 - first),
            key_bias: rows.clone().map(relative).collect(),
            magnitude: rows.flat_map(|row| &row[first..]).fold(0.0, |most, bias| bias.abs().max(most)),
        }
    }

    pub fn explains(&self, bias: &Bias) -> bool {
        let heads = bias.values.len() / (bias.rows * (bias.past + bias.rows));
        let follows = |row: &[f32], position: usize, key_bias: &[f32]| {
            let seen = (position + 1).saturating_sub(self.window.unwrap_or(usize::MAX))..=position;
            let agrees = |(key, &bias): (usize, &f32)| match bias - row[position] {
                found if seen.contains(&key) => {
                    (found - (key_bias[key] - key_bias[position])).abs() <= TOLERANCE * self.magnitude
                }
                found => found <= HIDDEN,
            };
            self.magnitude < f32::MAX.sqrt() && row[position] > HIDDEN && row.iter().enumerate().all(agrees)
        };
        bias.rows().all(|(head, position, row)| {
            let rules =
                if heads == self.key_bias.len() { &self.key_bias[head..=head] } else { &self.key_bias };
            rules.iter().all(|key_bias| follows(row, position, key_bias))
        })
    }

    /// The bias of the keys as `[1, heads, 1, capacity]`, unless it is all zeros.
    pub fn key_bias(&self) -> Result<Option<Tensor>> {
        let shape = [1, self.key_bias.len(), 1, self.key_bias[0].len()];
        let is_needed = self.key_bias.iter().flatten().any(|&bias| bias != 0.0);
        is_needed.then(|| Tensor::new(shape, self.key_bias.concat())).transpose()
    }
}
