//! Chooses the height of each layer's bands. Lower bands keep fewer bytes alive, and take more instructions.

use super::bands::{Cutter, LAUNCH_COST};
use super::stages::Stager;
use crate::targets::micro::Layer;

/// With no limit, an instruction in a hundred is worth so many bytes in a hundred.
const BYTES_FOR_TIME: f64 = 8.0;

/// A layer has at most so many bands.
const MOST_BANDS: usize = 128;

/// How many calls the refinement may look at, which is under a second's work.
const REFINEMENT_WORK: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) enum Goal {
    /// Gives up a little speed for much memory.
    Balanced,
    /// The fastest whose peak is at most this, or failing that the leanest.
    Within(usize),
}

/// The heights of the bands, and the layers at which the stages end.
#[derive(Clone)]
pub(super) struct Schedule {
    pub heights: Vec<usize>,
    pub stage_ends: Vec<usize>,
    pub peak_bytes: usize,
    cost: u64,
}

impl Goal {
    /// Less is better.
    fn rank(self, schedule: &Schedule) -> (usize, f64) {
        let (cost, peak) = (schedule.cost as f64, schedule.peak_bytes as f64);
        match self {
            Self::Balanced => (0, cost * peak.powf(1.0 / BYTES_FOR_TIME)),
            Self::Within(bytes) => (schedule.peak_bytes.max(bytes), cost),
        }
    }
}

/// A height for one layer's bands.
#[derive(Clone, Copy)]
struct Choice {
    height: usize,
    /// Of the whole layer.
    cost: u64,
    /// Of one band, with its scratch.
    bytes: usize,
}

/// The heights that are worth trying, lowest first. Each is faster than those before it.
fn choices(Layer { kernel, output, .. }: &Layer) -> Vec<Choice> {
    let band = |rows: usize| if rows == 0 { 0 } else { kernel.cost(rows).saturating_add(LAUNCH_COST) };
    let choice = |height: usize| Choice {
        height,
        cost: band(height)
            .saturating_mul((output.rows / height) as u64)
            .saturating_add(band(output.rows % height)),
        bytes: height * output.row_bytes + kernel.scratch_bytes(height),
    };
    let next =
        |&height: &usize| Some(height + 1 + height / 8).filter(|&next| next <= output.rows.div_ceil(2));
    let heights = std::iter::successors(Some(output.rows.div_ceil(MOST_BANDS)), next).chain([output.rows]);
    let mut kept: Vec<Choice> = Vec::new();
    for choice in heights.map(choice) {
        if kept.last().is_none_or(|last| choice.cost < last.cost) {
            kept.push(choice);
        }
    }
    kept
}

pub(super) struct Search<'a> {
    cutter: &'a Cutter<'a>,
    choices: Vec<Vec<Choice>>,
    /// One for each price of a byte in instructions, from nothing up.
    starts: Vec<Schedule>,
}

impl<'a> Search<'a> {
    pub fn new(cutter: &'a Cutter<'a>) -> Self {
        let mut choices: Vec<_> = cutter.network.layers.iter().map(choices).collect();
        choices
            .iter_mut()
            .zip(&cutter.is_leader)
            .filter(|(_, is)| !**is)
            .for_each(|(own, _)| own.truncate(1));
        let mut starts: Vec<Schedule> = Vec::new();
        for price in [0.0].into_iter().chain((-1..8).map(|power| 4f64.powi(power))) {
            let priced = |choice: &&Choice| (choice.cost as f64 + price * choice.bytes as f64) as u64;
            let heights: Vec<_> = choices
                .iter()
                .filter_map(|own| own.iter().min_by_key(priced))
                .map(|own| own.height)
                .collect();
            if starts.last().is_none_or(|last| last.heights != heights) {
                starts.push(staged(cutter, heights).0);
            }
        }
        Self { cutter, choices, starts }
    }

    pub fn best(&self, goal: Goal) -> Schedule {
        let mut best = &self.starts[0];
        for start in &self.starts {
            best = if goal.rank(start) < goal.rank(best) { start } else { best };
        }
        self.refine(best.clone(), goal)
    }

    /// Changes one layer's height at a time, and then the stages, for as long as that helps.
    fn refine(&self, mut best: Schedule, goal: Goal) -> Schedule {
        let mut work = 0;
        loop {
            let before = goal.rank(&best);
            for (layer, choice) in self
                .choices
                .iter()
                .enumerate()
                .rev()
                .flat_map(|(layer, own)| own.iter().map(move |choice| (layer, choice)))
            {
                if choice.height == best.heights[layer] || work > REFINEMENT_WORK {
                    continue;
                }
                let mut trial = best.clone();
                trial.heights[layer] = choice.height;
                let bands = self.cutter.cut(&trial.heights);
                (trial.peak_bytes, trial.cost) =
                    (Stager::new(&bands).peak_of(&trial.stage_ends), bands.cost());
                work += 2 * bands.calls.len();
                best = if goal.rank(&trial) < goal.rank(&best) { trial } else { best };
            }
            let (restaged, spent) = staged(self.cutter, best.heights.clone());
            (best, work) = (restaged, work + spent);
            if goal.rank(&best) >= before || work > REFINEMENT_WORK {
                return best;
            }
        }
    }
}

/// These heights with their best stages, and the work of finding those.
fn staged(cutter: &Cutter<'_>, heights: Vec<usize>) -> (Schedule, usize) {
    let bands = cutter.cut(&heights);
    let mut stager = Stager::new(&bands);
    let (stage_ends, peak_bytes) = stager.best_stages();
    (Schedule { heights, stage_ends, peak_bytes, cost: bands.cost() }, stager.work)
}
