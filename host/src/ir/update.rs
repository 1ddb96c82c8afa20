//! The functions with which optimisers change their state.

/// The first input is the old state, and the others have its shape.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Update {
    /// `keep * old + gain * a`
    Blend { keep: f32, gain: f32 },
    /// `keep * old + gain * a²`
    BlendSquare { keep: f32, gain: f32 },
    /// `old - rate * a / (√b + epsilon)`. A fourth input, an int64 scalar, counts the steps up to this one.
    Adam { rate: f32, epsilon: f32, betas: [f64; 2] },
}

impl Update {
    /// Folds Adam's bias corrections into its constants. `steps` is the fourth input, if there is one.
    #[inline(always)]
    pub fn corrected(self, steps: Option<i64>) -> Self {
        let (Self::Adam { rate, epsilon, betas }, Some(steps)) = (self, steps) else { return self };
        let [first, second] = betas.map(|beta| 1.0 - beta.powf(steps.max(1) as f64));
        let (rate, epsilon) = (f64::from(rate) * second.sqrt() / first, f64::from(epsilon) * second.sqrt());
        Self::Adam { rate: rate as f32, epsilon: epsilon as f32, betas }
    }

    #[inline(always)]
    pub fn apply(self, old: f32, a: f32, b: f32) -> f32 {
        match self {
            Self::Blend { keep, gain } => keep * old + gain * a,
            Self::BlendSquare { keep, gain } => keep * old + gain * a * a,
            Self::Adam { rate, epsilon, .. } => old - rate * a / (b.sqrt() + epsilon),
        }
    }
}
