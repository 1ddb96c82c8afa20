//! Windows and mel filters, which are constants.

use std::f64::consts::TAU;

use super::{integer, real_table};
use crate::error::{Result, ensure};
use crate::frontend::operators::Call;
use crate::frontend::operators::call::count;
use crate::ir::Value;
use crate::tensor::DType;

/// `a₀ − a₁ cos θ + a₂ cos 2θ`, over one turn of `θ`.
pub(super) fn cosine_window(c: &mut Call<'_>, [a0, a1, a2]: [f64; 3]) -> Result<Value> {
    let (len, dtype) = (count("size", integer(c, 0)?, 0)?, c.dtype_or("output_datatype", DType::F32)?);
    let period = len as f64 - if c.flag("periodic", true)? { 0.0 } else { 1.0 };
    real_table(c, dtype, &[len], |at| {
        let angle = TAU * at as f64 / period;
        a0 - a1 * angle.cos() + a2 * (2.0 * angle).cos()
    })
}

/// A setting that is one float.
fn hertz(c: &mut Call<'_>, position: usize) -> Result<f64> {
    let values = c.setting(position)?.to_f64();
    ensure!(values.len() == 1, "input {position} has {} elements, where one is needed", values.len());
    Ok(values[0])
}

/// A triangle for each band, whose corners are evenly spaced in mels and rounded down to bins of the spectrum.
pub(super) fn mel_weight_matrix(c: &mut Call<'_>) -> Result<Value> {
    let bands = count("num_mel_bins", integer(c, 0)?, 0)?;
    let dft_length = count("dft_length", integer(c, 1)?, 0)?;
    let sample_rate = count("sample_rate", integer(c, 2)?, 1)?;
    let (bins, edges) = (dft_length / 2 + 1, [hertz(c, 3)?, hertz(c, 4)?]);
    let bin_of = |hertz: f64| ((dft_length + 1) as f64 * hertz / sample_rate as f64).floor();
    let fits = edges[0] <= edges[1] && edges.iter().all(|&edge| (0.0..bins as f64).contains(&bin_of(edge)));
    ensure!(fits, "{edges:?} Hz is no range within the spectrum of a sample rate of {sample_rate}");
    let [low, high] = edges.map(|hertz| 2595.0 * (1.0 + hertz / 700.0).log10());
    let spacing = (high - low) / (bands + 2) as f64;
    let corner = |number: usize| bin_of(700.0 * (10f64.powf((low + spacing * number as f64) / 2595.0) - 1.0));
    let dtype = c.dtype_or("output_datatype", DType::F32)?;
    real_table(c, dtype, &[bins, bands], |number| {
        let (bin, band) = ((number / bands) as f64, number % bands);
        let peak = corner(band + 1);
        let foot = corner(if bin < peak { band } else { band + 2 });
        if bin == peak { 1.0 } else { (1.0 - ((bin - peak) / (foot - peak)).abs()).max(0.0) }
    })
}
