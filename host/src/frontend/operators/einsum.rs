//! Einstein summation, as sums, transposes and stacked matrix products.

use super::call::Call;
use super::definition::{Definition, define};
use super::movement::drop_axes;
use super::reduction::over;
use crate::error::{Result, ensure, invalid};
use crate::ir::{Epilogue, Op, Reduction, Value};
use crate::tensor::{RANK_LIMIT, Span};

pub(super) const OPERATORS: &[Definition] = &[define("Einsum", einsum)];

/// A letter's code. The axes that `...` stands for count up to [`RANK_LIMIT`], below every letter.
type Label = usize;

/// A value, with a label for each axis.
struct Term {
    value: Value,
    labels: Vec<Label>,
}

/// `dots` is the number of axes that `...` stands for.
fn labels(text: &str, dots: impl Fn(usize) -> usize) -> Result<Vec<Label>> {
    let (before, after) = text.split_once("...").unwrap_or((text, ""));
    let letters = || before.bytes().chain(after.bytes());
    ensure!(letters().all(|letter| letter.is_ascii_alphabetic()), "{text:?} is not a term of an equation");
    let dots = if text.contains("...") { dots(letters().count()) } else { 0 };
    let mut labels: Vec<_> = letters().map(Label::from).collect();
    labels.splice(before.len()..before.len(), RANK_LIMIT - dots..RANK_LIMIT);
    Ok(labels)
}

/// The two places of the first label that comes again.
fn first_repeat(labels: &[Label]) -> Option<[usize; 2]> {
    (0..labels.len()).find_map(|second| {
        Some([labels[..second].iter().position(|&label| label == labels[second])?, second])
    })
}

fn einsum(c: &mut Call<'_>) -> Result<Value> {
    let equation = c.required::<String>("equation")?.replace(' ', "");
    let (left, right) = equation.split_once("->").map_or((&equation[..], None), |(l, r)| (l, Some(r)));
    let inputs = c.variadic()?;
    ensure!(left.split(',').count() == inputs.len(), "{equation:?} does not take {} inputs", inputs.len());
    let mut terms = Vec::new();
    for (text, value) in left.split(',').zip(inputs) {
        let shape = c.shape(value);
        let labels = labels(text, |letters| shape.len().saturating_sub(letters))?;
        ensure!(labels.len() == shape.len(), "the term {text:?} does not fit {shape:?}");
        terms.push(Term { value, labels });
    }

    let mut used: Vec<_> = terms.iter().flat_map(|term| term.labels.clone()).collect();
    used.sort_unstable();
    let groups = || used.chunk_by(|a, b| a == b);
    let output = match right {
        Some(text) => labels(text, |_| groups().filter(|group| group[0] < RANK_LIMIT).count())?,
        None => {
            groups().filter(|group| group[0] < RANK_LIMIT || group.len() == 1).map(|group| group[0]).collect()
        }
    };
    ensure!(first_repeat(&output).is_none(), "the output of {equation:?} repeats a letter");
    ensure!(output.iter().all(|label| used.contains(label)), "the output of {equation:?} has a new letter");

    let mut terms = terms.into_iter().map(|term| term.diagonal(c)).collect::<Result<Vec<_>>>()?;
    let mut result = terms.remove(0);
    for (at, term) in terms.iter().enumerate() {
        let later = terms[at + 1..].iter().flat_map(|term| &term.labels);
        let kept: Vec<_> = later.chain(&output).copied().collect();
        result = contract(c, &result, term, &kept)?;
    }
    result.arrange(c, &output)
}

impl Term {
    /// With one axis for each label: the diagonal of all that have it.
    fn diagonal(mut self, c: &mut Call<'_>) -> Result<Self> {
        while let Some(pair) = first_repeat(&self.labels) {
            let shape = c.shape(self.value);
            let [len, other_len] = pair.map(|axis| shape[axis]);
            ensure!(len == other_len, "one letter stands for axes of {len} and {other_len}");
            let mut order: Vec<_> = (0..shape.len()).filter(|axis| !pair.contains(axis)).collect();
            let flat: Vec<_> = order.iter().map(|&axis| shape[axis]).chain([len * len]).collect();
            order.push(pair[0]);
            self.labels = order.iter().map(|&axis| self.labels[axis]).collect();
            order.push(pair[1]);
            let squares = c.transpose(self.value, order).and_then(|squares| c.reshape(squares, &flat))?;
            self.value = c.slice(squares, flat.len() - 1, Span { start: 0, step: len as isize + 1, len })?;
        }
        Ok(self)
    }

    fn dims(&self, c: &Call<'_>, labels: &[Label]) -> Vec<usize> {
        self.axes(labels).into_iter().map(|axis| c.shape(self.value)[axis]).collect()
    }

    fn axes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    /// With just the axes of `order`, in that order; the others are summed away.
    fn arrange(&self, c: &mut Call<'_>, order: &[Label]) -> Result<Value> {
        let (kept, dropped): (Vec<_>, Vec<_>) = self.labels.iter().partition(|label| order.contains(label));
        let sum = over(c, Reduction::Sum, self.value, &self.axes(&dropped))?;
        let value = drop_axes(c, sum, &self.axes(&dropped))?;
        c.transpose(value, Self { value, labels: kept }.axes(order))
    }

    /// Without the axes of length 1 that `other` stretches. Every element of `other` along one meets the same value.
    fn unstretched(&self, c: &mut Call<'_>, other: &Self) -> Result<Self> {
        let is_stretched = |&label: &Label| {
            self.dims(c, &[label]) == [1] && other.dims(c, &[label]).iter().any(|&dim| dim != 1)
        };
        let (dropped, labels): (Vec<_>, Vec<_>) = self.labels.iter().copied().partition(is_stretched);
        Ok(Self { value: drop_axes(c, self.value, &self.axes(&dropped))?, labels })
    }

    /// As a stack of matrices.
    fn matrices(&self, c: &mut Call<'_>, stack: &[Label], sides: [&[Label]; 2]) -> Result<Value> {
        let arranged = self.arrange(c, &[stack, sides[0], sides[1]].concat())?;
        let mut shape = self.dims(c, stack);
        shape.extend(sides.map(|side| self.dims(c, side).iter().product::<usize>()));
        c.reshape(arranged, shape)
    }
}

/// The product of two terms, summed over every label that is not `kept`.
fn contract(c: &mut Call<'_>, a: &Term, b: &Term, kept: &[Label]) -> Result<Term> {
    let (a, b) = (&a.unstretched(c, b)?, &b.unstretched(c, a)?);
    let pick = |own: &Term, other: &Term, is_shared, is_kept| -> Vec<Label> {
        let fits =
            |label: &Label| other.labels.contains(label) == is_shared && kept.contains(label) == is_kept;
        own.labels.iter().copied().filter(fits).collect()
    };
    let (stack, depth) = (pick(a, b, true, true), pick(a, b, true, false));
    let (rows, columns) = (pick(a, b, false, true), pick(b, a, false, true));
    if a.dims(c, &depth) != b.dims(c, &depth) {
        return Err(invalid!("the summed axes are {:?} and {:?}", a.dims(c, &depth), b.dims(c, &depth)));
    }
    // A weight is multiplied as it lies, where transposing it would make a second copy.
    let transposed_rhs = c.program.is_constant(b.value)
        && b.axes(&columns).first() < b.axes(&depth).first()
        && !columns.is_empty();
    let sides: [&[Label]; 2] = if transposed_rhs { [&columns, &depth] } else { [&depth, &columns] };
    let inputs = [a.matrices(c, &stack, [&rows, &depth])?, b.matrices(c, &stack, sides)?];
    let product = c.apply(Op::MatMul { transposed_rhs, epilogue: Epilogue::default() }, &inputs)?;
    let shape = [&c.shape(product)[..stack.len()], &a.dims(c, &rows), &b.dims(c, &columns)].concat();
    Ok(Term { value: c.reshape(product, shape)?, labels: [stack, rows, columns].concat() })
}
