//! What the fuzz targets share.

pub mod json;
pub mod models;
pub mod onnx;
pub mod plans;

use std::path::PathBuf;
use std::sync::LazyLock;

/// Numbers at the edges of limits, and of integer types.
fn edge(rng: &mut fastrand::Rng) -> i64 {
    if rng.u8(..4) > 0 {
        return rng.i64(-2..9);
    }
    let power = 1i64 << rng.choice([6, 8, 16, 22, 28, 30, 31, 32, 53, 62, 63]).unwrap();
    power.wrapping_add(rng.i64(-1..=1)).wrapping_mul(if rng.u8(..4) == 0 { -1 } else { 1 })
}

/// Sets an aligned word of a FlatBuffer, which is most likely a length, an index or an option.
pub fn change_word(bytes: &[u8], rng: &mut fastrand::Rng) -> Option<Vec<u8>> {
    let mut bytes = bytes.to_vec();
    let words = bytes.as_chunks_mut().0;
    *words.get_mut(rng.usize(..=words.len()))? = (edge(rng) as i32).to_le_bytes();
    Some(bytes)
}

/// Removes, repeats or moves one item.
fn rearrange<T: Clone>(list: &mut Vec<T>, rng: &mut fastrand::Rng) {
    if list.is_empty() {
        return;
    }
    let item = list.remove(rng.usize(..list.len()));
    for _ in 0..rng.u8(..3) {
        list.insert(rng.usize(..=list.len()), item.clone());
    }
}

/// Half the time, has `change` remake the input with its structure whole. Otherwise changes its bytes.
pub fn mutate(
    data: &mut [u8],
    [size, max_size]: [usize; 2],
    seed: u32,
    change: impl FnOnce(&[u8], &mut fastrand::Rng) -> Option<Vec<u8>>,
) -> usize {
    let mut rng = fastrand::Rng::with_seed(seed.into());
    match rng.bool().then(|| change(&data[..size], &mut rng)).flatten().filter(|new| new.len() <= max_size) {
        Some(new) => {
            data[..new.len()].copy_from_slice(&new);
            new.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, size, max_size),
    }
}

/// A file with these bytes, for the readers that take a path.
pub fn file_with(bytes: &[u8]) -> PathBuf {
    static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());
    let path = FOLDER.path().join("input");
    std::fs::write(&path, bytes).unwrap();
    path
}
