//! Decides, by timing runs, whether a plan is better off on the caller's thread alone.
//!
//! Threads can cost more than they bring: when cores share no cache, when other processes hold them, or when runs are
//! so far apart that the threads fall asleep. None of that is known when planning.

use std::time::Duration;

/// Runs are judged by the median of a burst, which ends after so many runs or so much time.
const BURST_RUNS: usize = 8;
const BURST_TIME: Duration = Duration::from_millis(50);

/// After so many bursts, the other way is worth trying again.
const MEMORY: u32 = 32;

/// A trial that loses no more than this is made just in case.
const AFFORDABLE: Duration = Duration::from_micros(500);

pub(super) struct Pace {
    /// While threads beat this, a run alone is not tried.
    fast: Duration,
    pub is_alone: bool,
    times: [Duration; BURST_RUNS],
    /// `None` before the first run, which touches fresh memory and does not count.
    runs: Option<usize>,
    /// The other way's latest median, and its age.
    other: Option<(Duration, u32)>,
}

impl Pace {
    /// The `estimate` of a run alone is a hopeful one.
    pub fn new(estimate: Duration) -> Self {
        Self {
            fast: estimate.saturating_add(estimate / 2).saturating_sub(AFFORDABLE),
            is_alone: false,
            times: [Duration::ZERO; _],
            runs: None,
            other: None,
        }
    }

    pub fn note(&mut self, time: Duration) {
        let Some(runs) = self.runs.replace(0) else { return };
        self.times[runs] = time;
        let burst = &mut self.times[..=runs];
        if burst.len() < BURST_RUNS && burst.iter().sum::<Duration>() < BURST_TIME {
            self.runs = Some(burst.len());
            return;
        }
        burst.sort_unstable();
        let median = burst[runs / 2];
        let other = self.other.filter(|&(_, age)| age < MEMORY);
        let is_fast = !self.is_alone && median <= self.fast;
        if is_fast || other.is_some_and(|(other, _)| median <= other) {
            self.other = other.map(|(median, age)| (median, age + 1));
        } else {
            (self.is_alone, self.other) = (!self.is_alone, Some((median, 0)));
        }
    }
}

#[test]
fn most_runs_go_the_faster_way_as_that_changes() {
    let mut pace = Pace::new(Duration::from_micros(400));
    let mut runs_alone = |together, alone| {
        let run = |_: &usize| {
            let is_alone = pace.is_alone;
            pace.note(Duration::from_micros(if is_alone { alone } else { together }));
            is_alone
        };
        (0..10_000).filter(run).count()
    };
    assert_eq!(runs_alone(80, 150), 0);
    assert!((1..400).contains(&runs_alone(120, 150)));
    assert!(runs_alone(270, 150) > 9_500);
    assert!(runs_alone(80, 150) < 300);
}
