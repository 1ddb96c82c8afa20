//! Reads NumPy's files.

#![no_main]

use anabranch::{Tensor, Tensors};
use libfuzzer_sys::fuzz_target;

fuzz_target!(|bytes: &[u8]| {
    let path = anabranch_fuzz::file_with(bytes);
    let arrays = Tensors::load(&path).or_else(|_| Tensor::load(&path).map(|array| [("x", array)].into()));
    for (_, array) in arrays.iter().flat_map(Tensors::iter) {
        assert_eq!(array.to_f64().len(), array.ty().elements());
    }
});
