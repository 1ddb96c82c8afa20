//! The places in a text at which a decoder is probed.

use super::ports::Ports;
use super::probe::{Probe, Prober};
use crate::error::Result;

/// The steps that a model's graph is right for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Steps {
    Any,
    /// A prompt with no past, and then one token at a time. Their masks show the rule for every other step.
    SingleAfterPrompt,
    /// One token at a time. A graph that was traced so may have no causal mask.
    Single,
}

/// Probes of one model, from the start of a text to the end of the cache.
pub(super) struct Probes<'m>(Vec<Probe<'m>>);

impl<'m> Probes<'m> {
    /// A cache of fewer tokens has no room for all the probes.
    pub const LEAST_CAPACITY: usize = 8;

    pub fn new(prober: &'m Prober<'m>, ports: &Ports, capacity: usize, steps: Steps) -> Result<Self> {
        // The odd fraction keeps that probe off the edges of any blocks.
        let (middle, last) = (capacity * 5 / 13, capacity - 1);
        // Each is a past and a number of new tokens.
        let places: &[_] = match steps {
            Steps::Any => &[(2, 3), (last - 2, 3), (0, 3), (middle, 3), (0, 1), (1, 1), (last, 1)],
            Steps::SingleAfterPrompt => &[(0, 3), (last, 1), (0, 1), (2, 1), (middle, 1), (last - 1, 1)],
            Steps::Single => &[(2, 1), (last, 1), (0, 1), (middle, 1), (last - 1, 1)],
        };
        places.iter().map(|&(past, rows)| prober.probe(ports, past, rows)).collect::<Result<_>>().map(Self)
    }

    pub fn all(&self) -> &[Probe<'m>] {
        &self.0
    }

    /// One with few tokens, but with as many new ones as any has.
    pub fn small(&self) -> &Probe<'m> {
        &self.0[0]
    }

    /// One that fills the cache.
    pub fn full(&self) -> &Probe<'m> {
        &self.0[1]
    }

    /// The one with so many new tokens, and no old ones.
    pub fn first(&self, rows: usize) -> &Probe<'m> {
        self.0
            .iter()
            .find(|probe| (probe.past, probe.rows) == (0, rows))
            .expect("each width has a first probe")
    }

    /// The shape of a value, with -1 for the axis that grows with the new tokens, as Reshape takes it.
    pub fn open_shape(&self, name: &str) -> Vec<i64> {
        let [many, one] = [self.small(), self.first(1)]
            .map(|probe| probe.value(name).map_or(&[][..], |value| probe.shape(value)));
        let length =
            |(axis, &len): (usize, &usize)| if one.get(axis) == Some(&len) { len as i64 } else { -1 };
        many.iter().enumerate().map(length).collect()
    }
}
