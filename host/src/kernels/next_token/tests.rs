//! The sampler against the reference evaluation, and its draws against the distribution that a sort gives.

use super::next_token;
use crate::error::Result;
use crate::ir::{Op, Sampling, reference};
use crate::kernels::Simd;
use crate::tensor::Tensor;

fn by_kernel(simd: Simd, logits: &[f32], sampling: Sampling, position: i64) -> Result<i64> {
    let words = sampling.words()?;
    let reads = [bytemuck::cast_slice(logits), bytemuck::cast_slice(&words), bytemuck::bytes_of(&position)];
    next_token(simd, &reads, &mut vec![f32::NAN; logits.len()])
}

fn by_reference(logits: &[f32], sampling: Sampling, position: i64) -> Result<i64> {
    let logits = Tensor::new([1, logits.len()], logits.to_vec())?;
    let settings = Tensor::new([Sampling::WORDS], sampling.words()?.to_vec())?;
    let token = reference::evaluate(&Op::NextToken, &[&logits, &settings, &Tensor::scalar(position)])?;
    Ok(token.values::<i64>()?[0])
}

/// The choice, or the error, on which every instruction set agrees with the reference.
#[track_caller]
fn choice(logits: &[f32], sampling: Sampling, position: i64) -> Result<i64, String> {
    let expected = by_reference(logits, sampling, position).map_err(|error| error.to_string());
    for simd in Simd::available() {
        let actual = by_kernel(simd, logits, sampling, position).map_err(|error| error.to_string());
        assert_eq!(actual, expected, "{}, {} logits, {sampling:?}", simd.name(), logits.len());
    }
    expected
}

/// Hugging Face's steps, for logits with no ties.
fn probabilities(logits: &[f32], sampling: Sampling) -> Vec<f64> {
    let weight = |token: usize| f64::from(logits[token] / sampling.temperature).exp();
    let mut order = Vec::from_iter(0..logits.len());
    order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    order.truncate(if sampling.top_k > 0 { sampling.top_k } else { usize::MAX });
    let wanted = f64::from(sampling.top_p) * order.iter().map(|&token| weight(token)).sum::<f64>();
    let (mut weights, mut total) = (vec![0.0; logits.len()], 0.0);
    for token in order {
        if total < wanted {
            weights[token] = weight(token);
            total += weight(token);
        }
    }
    weights.iter().map(|weight| weight / total).collect()
}

#[test]
fn the_kernel_chooses_as_the_reference_does() {
    let mut rng = fastrand::Rng::with_seed(1);
    for position in 0..150 {
        let len = rng.choice([1, 2, 31, 33, 100, 1061]).unwrap();
        // Few levels make ties, and rising logits keep top-k gathering.
        let (levels, slope) = (rng.choice([3, 1 << 20]).unwrap(), rng.choice([0.0, 0.0, 0.01]).unwrap());
        let logits = Vec::from_iter((0..len).map(|at| match rng.u8(..10) {
            0 => f32::NEG_INFINITY,
            _ => 8.0 * rng.i32(-levels..levels) as f32 / levels as f32 + slope * at as f32,
        }));
        let sampling = Sampling::new()
            .temperature(rng.choice([0.0, 1e-40, 0.3, 1.0, 5.0, 20.0, 1e30]).unwrap())
            .top_k(rng.choice([0, 0, 1, 2, 40, len - 1, len, usize::MAX]).unwrap())
            .top_p(rng.choice([1.0, 1.0, 0.0, 0.113, 0.571, 0.953]).unwrap())
            .seed(rng.u64(..));
        choice(&logits, sampling, position).unwrap();
    }
}

#[test]
fn draws_have_the_distribution_of_hugging_faces_steps() {
    const DRAWS: usize = 4000;
    let logits = Vec::from_iter((0..12).map(|token| (token * 5 % 12) as f32 * 0.3));
    let warm = Sampling::new().temperature(1.0);
    // In the last, top-p keeps three tokens only if it comes after both of the others.
    for sampling in
        [warm, warm.temperature(2.0).top_k(5), warm.top_p(0.8), warm.temperature(0.7).top_k(5).top_p(0.8)]
    {
        let mut counts = vec![0.0; logits.len()];
        for draw in 0..DRAWS {
            let (seed, position) = (draw as u64 / 64, draw as i64 % 64);
            counts[by_kernel(Simd::detect(), &logits, sampling.seed(seed), position).unwrap() as usize] +=
                1.0;
        }
        let expected = probabilities(&logits, sampling).into_iter().map(|chance| chance * DRAWS as f64);
        // A token that should have been dropped makes this infinite.
        let terms =
            counts.iter().zip(expected).map(|(count, expected)| (count - expected).powi(2) / expected);
        let chi_squared: f64 = terms.filter(|term| !term.is_nan()).sum();
        // With 11 degrees of freedom, one sample in a thousand is above this.
        assert!(chi_squared < 31.3, "{sampling:?}: {counts:?}");
    }
}

#[test]
fn greedy_takes_the_first_of_equal_maxima() {
    let mut logits = [0.5; 100];
    (logits[41], logits[77]) = (2.0, 2.0);
    assert_eq!(choice(&logits, Sampling::new().top_k(5).seed(3), 9), Ok(41));
    (logits[50], logits[60]) = (f32::INFINITY, f32::INFINITY);
    assert_eq!(choice(&logits, Sampling::new().temperature(1.0), 9), Ok(50));
}

#[test]
fn a_logit_that_is_nan_is_an_error() {
    let mut logits = [0.5; 100];
    (logits[3], logits[70], logits[99]) = (f32::INFINITY, f32::NAN, f32::NAN);
    for sampling in [Sampling::new(), Sampling::new().temperature(1.0)] {
        assert!(choice(&logits, sampling, 0).unwrap_err().starts_with("the logit of token 70 is NaN"));
    }
}
