//! The order of a panel's steps, for a dot product that favours small weights.
//!
//! `vpmaddubsw` sums pairs of products in 16 bits. Weights that meet in such a sum are small if the positive ones add up
//! to at most 128, and the negative ones to at least -128, since no levels can then saturate it. Two steps that are
//! small even together make a couple, which is widened to 32 bits only once. Sums do not depend on the order of their
//! terms, so a panel has its couples first, then its other small steps, and then the large ones.

use std::collections::VecDeque;

use super::dot::QUAD;
use super::lanes::LANES;

/// How many steps wait for a partner. More would find few more couples, and would scatter the reads of a row.
const WAITING_LIMIT: usize = 16;

/// For each pair of weights in a step, the magnitudes of its positive and its negative part.
#[derive(Clone, Copy)]
struct Magnitudes([[u8; LANES * QUAD / 2]; 2]);

impl Magnitudes {
    const ZERO: Self = Self([[0; LANES * QUAD / 2]; 2]);

    fn of(step: &[u8]) -> Self {
        let Self([mut positive, mut negative]) = Self::ZERO;
        for ((pair, positive), negative) in
            step.as_chunks::<2>().0.iter().zip(&mut positive).zip(&mut negative)
        {
            let (first, second) = (i16::from(pair[0].cast_signed()), i16::from(pair[1].cast_signed()));
            *positive = (first.max(0) + second.max(0)) as u8;
            *negative = (-first.min(0) - second.min(0)).min(255) as u8;
        }
        Self([positive, negative])
    }

    fn are_small_with(&self, other: &Self) -> bool {
        let (own, other) = (self.0.as_flattened(), other.0.as_flattened());
        (0..own.len()).fold(0, |most, at| own[at].saturating_add(other[at]).max(most)) <= 128
    }
}

/// The numbers of the steps of each kind.
#[derive(Default)]
pub struct Schedule {
    /// Partners are neighbours.
    pub coupled: Vec<u16>,
    pub small: Vec<u16>,
    pub large: Vec<u16>,
}

impl Schedule {
    /// Gives each step the oldest partner that suits it.
    pub fn of<'a>(steps: impl Iterator<Item = &'a [u8]>) -> Self {
        let (mut schedule, mut waiting) = (Self::default(), VecDeque::<(u16, Magnitudes)>::new());
        for (step, number) in steps.zip(0..=u16::MAX) {
            let own = Magnitudes::of(step);
            if !own.are_small_with(&Magnitudes::ZERO) {
                schedule.large.push(number);
            } else if let Some(at) = waiting.iter().position(|(_, other)| own.are_small_with(other)) {
                schedule.coupled.extend([waiting[at].0, number]);
                waiting.remove(at);
            } else {
                if waiting.len() == WAITING_LIMIT {
                    schedule.small.extend(waiting.pop_front().map(|(oldest, _)| oldest));
                }
                waiting.push_back((number, own));
            }
        }
        schedule.small.extend(waiting.iter().map(|&(number, _)| number));
        schedule
    }
}
