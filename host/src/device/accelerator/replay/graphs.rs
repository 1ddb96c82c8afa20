//! A plan's captured graphs, and the choice among their forms.

use super::CapturedStep;
use crate::device::LoopForm;
use crate::error::Result;

/// A graph has its addresses built in, so each set of a caller's tensors needs one. This many are kept.
const GRAPH_LIMIT: usize = 8;

pub(super) struct GraphCache {
    /// Best first. Stream replay is what is left.
    candidates: Vec<Candidate>,
    /// Why there is no better candidate.
    obstacle: Option<String>,
    /// The candidate that the latest launch took, or their number if it took none.
    chosen: usize,
    /// The most recently used comes first.
    kept: Vec<Graph>,
    launches: u64,
}

/// A capture can fail for a passing reason: memory is short, or another thread synchronises the device. No status tells
/// those from a lasting refusal, so a form is always tried again, after a wait that doubles with each failure.
struct Candidate {
    form: LoopForm,
    refusal: Option<String>,
    next_try: u64,
    /// How many launches after its next failure it is tried again.
    backoff: u64,
}

struct Graph {
    form: LoopForm,
    addresses: Vec<u64>,
    step: Box<dyn CapturedStep>,
}

impl Candidate {
    fn new(form: LoopForm) -> Self {
        Self { form, refusal: None, next_try: 0, backoff: 1 }
    }
}

impl GraphCache {
    pub fn new(forms: Vec<LoopForm>, obstacle: Option<String>) -> Self {
        let candidates = forms.into_iter().map(Candidate::new).collect();
        Self { candidates, obstacle, chosen: 0, kept: Vec::new(), launches: 0 }
    }

    /// The graph for a launch on these addresses, in the best form that there is or that `capture` can make.
    pub fn choose(
        &mut self,
        addresses: &[u64],
        capture: impl Fn(LoopForm) -> Result<Box<dyn CapturedStep>>,
    ) -> Option<&mut dyn CapturedStep> {
        self.launches += 1;
        let best = (0..self.candidates.len()).find(|&candidate| self.promote(candidate, addresses, &capture));
        self.chosen = best.unwrap_or(self.candidates.len());
        best.map(|_| &mut *self.kept[0].step as _)
    }

    /// The form of the latest launch, or the best before there is one, and why it is not a better one.
    pub fn form(&self) -> (LoopForm, Option<&str>) {
        let form = self.candidates.get(self.chosen).map_or(LoopForm::StreamReplay, |chosen| chosen.form);
        let why = self.candidates[..self.chosen].last().map_or(&self.obstacle, |better| &better.refusal);
        (form, why.as_deref())
    }

    /// Drops the graphs, which are captured again when they are needed.
    pub fn clear(&mut self) {
        self.kept.clear();
    }

    /// Makes the candidate's graph for these addresses the first, and returns whether there is one.
    fn promote(
        &mut self,
        candidate: usize,
        addresses: &[u64],
        capture: impl Fn(LoopForm) -> Result<Box<dyn CapturedStep>>,
    ) -> bool {
        let candidate = &mut self.candidates[candidate];
        let form = candidate.form;
        if let Some(at) =
            self.kept.iter().position(|graph| graph.form == form && graph.addresses == addresses)
        {
            self.kept[..=at].rotate_right(1);
            return true;
        }
        if self.launches < candidate.next_try {
            return false;
        }
        self.kept.truncate(GRAPH_LIMIT - 1);
        match capture(form) {
            Ok(step) => {
                *candidate = Candidate::new(form);
                self.kept.retain(|lesser| lesser.addresses != addresses);
                self.kept.insert(0, Graph { form, addresses: addresses.to_vec(), step });
                true
            }
            Err(refusal) => {
                candidate.refusal = Some(format!("{form} was refused: {refusal}"));
                candidate.next_try = self.launches + candidate.backoff;
                candidate.backoff *= 2;
                false
            }
        }
    }
}
