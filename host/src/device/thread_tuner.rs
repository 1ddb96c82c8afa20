//! Decides, by timing runs, whether a plan is better off on the caller's thread alone.
//!
//! Threads can cost more than they bring: when cores share no cache, when other processes hold them, or when runs are
//! so far apart that the threads fall asleep. None of that is known when planning.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::sync::unpoisoned;

/// Runs are judged by the median of a burst, which ends after so many runs or so much time.
const BURST_RUNS: usize = 8;
const BURST_TIME: Duration = Duration::from_millis(50);

/// After so many bursts, the other mode is worth trying again.
const RETRY_BURSTS: u32 = 32;

/// A trial of serial runs that loses no more than this on each is made just in case.
const AFFORDABLE: Duration = Duration::from_micros(500);

/// Plans share a tuner if their estimates are within this factor of that of its first plan.
const SIMILAR: f64 = 1.5;

/// An executable's tuners. Plans of similar cost share one, so a new shape runs in the mode that has proved faster, and
/// has no trials of its own.
#[derive(Default)]
pub(super) struct ThreadTuners(Vec<(Duration, Arc<Mutex<Timings>>)>);

impl ThreadTuners {
    /// The `estimate` of the plan's serial run is a hopeful one.
    pub fn for_plan(&mut self, estimate: Duration) -> ThreadTuner {
        let estimate = estimate.max(Duration::from_nanos(1));
        let scale_to = |first: Duration| first.div_duration_f64(estimate);
        let similar =
            self.0.iter().position(|&(first, _)| (1.0 / SIMILAR..SIMILAR).contains(&scale_to(first)));
        let position = similar.unwrap_or_else(|| {
            self.0.push((estimate, Arc::new(Mutex::new(Timings::new(estimate)))));
            self.0.len() - 1
        });
        let (first, timings) = &self.0[position];
        ThreadTuner { timings: Arc::clone(timings), scale: scale_to(*first), has_run: false }
    }
}

/// One plan's view of a tuner.
pub(super) struct ThreadTuner {
    /// Only one executable locks it, so the lock is never contended.
    timings: Arc<Mutex<Timings>>,
    /// Makes this plan's times comparable with those of the others.
    scale: f64,
    has_run: bool,
}

impl ThreadTuner {
    pub fn is_serial(&self) -> bool {
        unpoisoned(self.timings.lock()).is_serial
    }

    /// Takes the time of a run in the present mode. A plan's first run touches fresh memory, and does not count.
    pub fn note(&mut self, time: Duration) {
        if std::mem::replace(&mut self.has_run, true) {
            unpoisoned(self.timings.lock()).note(time.mul_f64(self.scale));
        }
    }
}

struct Timings {
    /// While parallel runs beat this, serial ones are not tried.
    fast: Duration,
    is_serial: bool,
    times: [Duration; BURST_RUNS],
    /// How many of `times` belong to the present burst.
    runs: usize,
    /// The other mode's latest median, and its age in bursts.
    other: Option<(Duration, u32)>,
}

impl Timings {
    fn new(estimate: Duration) -> Self {
        let fast = estimate.saturating_add(estimate / 2).saturating_sub(AFFORDABLE);
        Self { fast, is_serial: false, times: [Duration::ZERO; _], runs: 0, other: None }
    }

    fn note(&mut self, time: Duration) {
        self.times[self.runs] = time;
        self.runs += 1;
        let burst = &mut self.times[..self.runs];
        if burst.len() < BURST_RUNS && burst.iter().sum::<Duration>() < BURST_TIME {
            return;
        }
        self.runs = 0;
        burst.sort_unstable();
        let median = burst[(burst.len() - 1) / 2];
        let other = self.other.filter(|&(_, age)| age < RETRY_BURSTS);
        let is_fast = !self.is_serial && median <= self.fast;
        if is_fast || other.is_some_and(|(other, _)| median <= other) {
            self.other = other.map(|(median, age)| (median, age + 1));
        } else {
            self.is_serial = !self.is_serial;
            self.other = Some((median, 0));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `runs` are serial, when each mode takes so many microseconds.
    fn serial_runs(tuner: &mut ThreadTuner, runs: usize, parallel: u64, serial: u64) -> usize {
        let run = |_: &usize| {
            let is_serial = tuner.is_serial();
            tuner.note(Duration::from_micros(if is_serial { serial } else { parallel }));
            is_serial
        };
        (0..runs).filter(run).count()
    }

    #[test]
    fn most_runs_take_the_faster_mode_as_that_changes() {
        let tuner = &mut ThreadTuners::default().for_plan(Duration::from_micros(400));
        assert_eq!(serial_runs(tuner, 10_000, 80, 150), 0);
        assert!((1..400).contains(&serial_runs(tuner, 10_000, 120, 150)));
        assert!(serial_runs(tuner, 10_000, 270, 150) > 9_500);
        assert!(serial_runs(tuner, 10_000, 80, 150) < 300);
    }

    #[test]
    fn a_new_plan_starts_in_the_mode_that_similar_ones_found_faster() {
        let mut tuners = ThreadTuners::default();
        let mut plan = |estimate| tuners.for_plan(Duration::from_micros(estimate));
        assert_eq!(serial_runs(&mut plan(400), 17, 500, 450), 8);
        assert_eq!(serial_runs(&mut plan(560), 100, 700, 630), 100, "its times are scaled to the first's");
        assert!(!plan(4000).is_serial());
    }
}
