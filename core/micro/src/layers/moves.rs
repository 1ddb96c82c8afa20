//! Layers that only move bytes. Padding, concatenation, slices and transposes are made of them.

/// Sets every byte of the band to those of `word`, in turn. A row starts with its first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Fill {
    pub row_bytes: usize,
    pub word: u32,
}

/// For each row `y` and each index along `axes`, copies `run_bytes` from the input's row `y` to the output's. It leaves
/// the rest of the output's row as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Gather {
    /// Of the output.
    pub row_bytes: usize,
    /// Where in the output's row the first run goes. It comes from the start of the input's.
    pub offset: usize,
    /// The outermost first.
    pub axes: [Stride; 3],
    pub run_bytes: usize,
}

/// An axis of a [`Gather`], with its steps in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Stride {
    pub len: usize,
    pub input: isize,
    pub output: usize,
}
