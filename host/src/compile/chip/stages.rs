//! Orders the bands. The layers are parted into stages that run one after another; within a stage, a band is computed
//! only when a later one needs it, so that only a few rows of each inner tensor are alive.

use std::ops::Range;

use super::bands::Bands;

/// A longer stage would keep more rows than the tensors that it saves.
const STAGE_LAYERS: usize = 16;

pub(super) struct Stager<'a> {
    bands: &'a Bands,
    /// The bytes that are alive before each layer, if a stage starts there.
    alive_before: Vec<usize>,
    /// For each piece, where in the latest order it is first and last used.
    uses: Vec<[usize; 2]>,
    /// How many calls it has ordered.
    pub work: usize,
}

impl<'a> Stager<'a> {
    pub fn new(bands: &'a Bands) -> Self {
        let layers = bands.first_calls.len() - 1;
        let mut steps = vec![0isize; layers + 2];
        for piece in &bands.pieces {
            let Some(last) = piece.last_layer else { continue };
            steps[piece.first_layer.map_or(0, |first| first + 1)] += piece.padded_bytes() as isize;
            steps[last.min(layers) + 1] -= piece.padded_bytes() as isize;
        }
        let alive_before = steps.iter().scan(0usize, |alive, &step| {
            *alive = alive.wrapping_add_signed(step);
            Some(*alive)
        });
        Self { bands, alive_before: alive_before.collect(), uses: vec![[0; 2]; bands.pieces.len()], work: 0 }
    }

    /// The calls of a stage, in the order that they run in.
    pub fn order(&self, layers: Range<usize>) -> Vec<usize> {
        let (calls, own) =
            (&self.bands.calls, self.bands.first_calls[layers.start]..self.bands.first_calls[layers.end]);
        let mut is_needed = vec![false; own.len()];
        for &need in calls[own.clone()].iter().flat_map(|call| &call.needs).filter(|need| own.contains(need))
        {
            is_needed[need - own.start] = true;
        }
        // The layers that nothing in the stage reads go down their images together.
        let mut last: Vec<_> = own.clone().filter(|call| !is_needed[call - own.start]).collect();
        last.sort_by_cached_key(|&call| {
            let rows = calls[self.bands.first_calls[calls[call].layer + 1] - 1].rows.end;
            (calls[call].rows.end << 16) / rows
        });
        let (mut order, mut is_done) = (Vec::with_capacity(own.len()), vec![false; own.len()]);
        last.into_iter().for_each(|call| self.demand(call, own.start, &mut is_done, &mut order));
        order
    }

    /// It recurses no deeper than the stage has layers.
    fn demand(&self, call: usize, first: usize, is_done: &mut [bool], order: &mut Vec<usize>) {
        is_done[call - first] = true;
        for &need in &self.bands.calls[call].needs {
            if need >= first && !is_done[need - first] {
                self.demand(need, first, is_done, order);
            }
        }
        order.push(call);
    }

    /// The most bytes that are alive during a stage.
    pub fn peak(&mut self, layers: Range<usize>) -> usize {
        let (order, Bands { pieces, calls, .. }) = (self.order(layers.clone()), self.bands);
        self.work += order.len();
        for (position, &call) in order.iter().enumerate().rev() {
            calls[call].pieces.iter().for_each(|&piece| self.uses[piece] = [position, usize::MAX]);
        }
        for (position, &call) in order.iter().enumerate() {
            calls[call].pieces.iter().for_each(|&piece| self.uses[piece][1] = position);
        }
        let (mut alive, mut peak) = (self.alive_before[layers.start], 0);
        for (position, call) in order.iter().map(|&call| &calls[call]).enumerate() {
            let written = call.written();
            if self.uses[written][0] == position && pieces[written].first_layer >= Some(layers.start) {
                alive += pieces[written].padded_bytes();
            }
            peak = peak.max(alive + call.scratch_bytes);
            for &piece in &call.pieces {
                if self.uses[piece][1] == position && pieces[piece].last_layer < Some(layers.end) {
                    alive -= pieces[piece].padded_bytes();
                    // A call may name a piece twice.
                    self.uses[piece][1] = usize::MAX;
                }
            }
        }
        peak
    }

    /// Where the stages of the lowest peak end, and that peak.
    pub fn best_stages(&mut self) -> (Vec<usize>, usize) {
        // For the layers before each: their lowest peak, and where the last stage then starts.
        let mut best = vec![(self.alive_before[0], 0)];
        for end in 1..self.bands.first_calls.len() {
            let mut own = (usize::MAX, 0);
            for start in (end.saturating_sub(STAGE_LAYERS)..end).rev() {
                if best[start].0 < own.0 {
                    let peak = self.peak(start..end).max(best[start].0);
                    own = if peak < own.0 { (peak, start) } else { own };
                }
            }
            best.push(own);
        }
        let mut ends: Vec<_> = std::iter::successors(Some(best.len() - 1), |&end| Some(best[end].1))
            .take_while(|&end| end > 0)
            .collect();
        ends.reverse();
        (ends, best[best.len() - 1].0)
    }

    /// The peak of all the stages that end where `ends` says.
    pub fn peak_of(&mut self, ends: &[usize]) -> usize {
        stages(ends).fold(self.alive_before[0], |peak, stage| peak.max(self.peak(stage)))
    }
}

pub(super) fn stages(ends: &[usize]) -> impl Iterator<Item = Range<usize>> {
    [0].iter().chain(ends).zip(ends).map(|(&start, &end)| start..end)
}
