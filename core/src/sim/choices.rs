//! Decides which stream goes next.

/// Which of a program's legal orders a simulator follows. The same one always gives the same run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interleaving {
    /// One picked at random. Streams also advance while the host is still issuing.
    Seed(u64),
    /// One of all the orders of the streams' work. The first is 0, and
    /// [`Simulator::next_path`](super::Simulator::next_path) gives each next one.
    Path(u128),
}

impl core::fmt::Display for Interleaving {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        match self {
            Self::Seed(seed) => write!(f, "seed {seed}"),
            Self::Path(path) => write!(f, "path {path}"),
        }
    }
}

/// A run made more choices than a path can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the program has too many interleavings to explore; sweep seeds instead")]
#[non_exhaustive]
pub struct TooManyPaths;

pub(super) enum Chooser {
    Seeded(Dice),
    Path(Walk),
}

/// Uniform choices seldom let one stream get far ahead, so each seed also picks a temperament.
pub(super) struct Dice {
    state: u64,
    /// The odds, in 64ths, that the stream which went last goes again.
    persistence: u64,
    /// The odds that streams advance when the host does not wait for them.
    eagerness: u64,
}

impl Dice {
    /// SplitMix64.
    fn below(&mut self, bound: u64) -> u64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) % bound
    }
}

/// A path is a number whose digits are the choices, each in the base of its options, first choice lowest.
pub(super) struct Walk {
    path: u128,
    /// The value of the next digit's place; `None` once that overflows.
    place: Option<u128>,
    /// The path that differs from this one as late as possible.
    next: Option<u128>,
}

impl Walk {
    fn digit(&mut self, options: usize) -> usize {
        let options = options as u128;
        let Some(place) = self.place else { return 0 };
        self.place = place.checked_mul(options);
        let digit = self.path / place % options;
        if digit + 1 < options && self.place.is_some() {
            self.next = Some(self.path % place + (digit + 1) * place);
        }
        digit as usize
    }
}

impl Chooser {
    pub fn new(interleaving: Interleaving) -> Self {
        match interleaving {
            Interleaving::Seed(state) => {
                let mut dice = Dice { state, persistence: 0, eagerness: 0 };
                dice.persistence = [0, 32, 56, 63][dice.below(4) as usize];
                dice.eagerness = [0, 0, 24, 56][dice.below(4) as usize];
                Self::Seeded(dice)
            }
            Interleaving::Path(path) => Self::Path(Walk { path, place: Some(1), next: None }),
        }
    }

    /// One of `options` streams, of which `last` went last.
    pub fn pick(&mut self, options: usize, last: Option<usize>) -> usize {
        match self {
            Self::Seeded(dice) => match last.filter(|_| dice.below(64) < dice.persistence) {
                Some(last) => last,
                None => dice.below(options as u64) as usize,
            },
            Self::Path(walk) => walk.digit(options),
        }
    }

    /// Whether a stream advances before the host's query is answered.
    pub fn advances_before_query(&mut self) -> bool {
        self.pick(2, None) == 1
    }

    /// Whether a stream advances while the host is not looking. A path loses no order by never doing so.
    pub fn drifts(&mut self) -> bool {
        match self {
            Self::Seeded(dice) => dice.below(64) < dice.eagerness,
            Self::Path(_) => false,
        }
    }

    pub fn next_path(&self) -> Result<Option<u128>, TooManyPaths> {
        match self {
            Self::Seeded(_) => Ok(None),
            Self::Path(walk) => walk.place.map(|_| walk.next).ok_or(TooManyPaths),
        }
    }
}
