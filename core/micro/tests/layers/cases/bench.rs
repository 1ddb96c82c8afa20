//! Runs a kernel band by band, and gives each call no more than a valid band promises.

use core::fmt::{self, Debug};
use core::ops::Range;

use anabranch_micro::band::{Band, Place, Rows};
use anabranch_micro::kernel::{Kernel, Packer};
use anabranch_micro::layers::Axis;
use bytemuck::Pod;
use fastrand::Rng;

use super::Kind;
use super::slots::{Guarded, Slots};

/// The most buffers that the rows of one input are scattered over.
const PIECES: usize = 8;

/// A call of a kernel that is about to be made.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub kind: Kind,
    pub seed: u64,
    pub path: &'static str,
    pub layer: &'a dyn Debug,
    pub rows: &'a Range<usize>,
    pub cost: u64,
}

impl fmt::Display for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, seed, path, layer, rows, cost } = self;
        write!(f, "{kind:?} {seed}, rows {rows:?} by {path} at a cost of {cost}, of {layer:?}")
    }
}

/// Makes a call, once, by the function that it is given. It may also measure it.
pub type Caller<'a> = &'a mut dyn FnMut(Call<'_>, &mut dyn FnMut());

pub struct Bench<'a> {
    pub slots: Slots,
    /// Whether to compute every range of rows, or only each row once, in random bands.
    pub every_band: bool,
    pub call: Caller<'a>,
}

/// An element of an output.
pub trait Element: Pod + Debug {
    fn matches(self, expected: Self) -> bool {
        bytemuck::bytes_of(&self) == bytemuck::bytes_of(&expected)
    }
}

impl Element for i8 {}
impl Element for u8 {}

impl Element for f32 {
    fn matches(self, expected: Self) -> bool {
        let is_close = expected.is_finite() && (self - expected).abs() <= 1e-6 * expected.abs() + 1e-30;
        is_close || self == expected || (self.is_nan() && expected.is_nan())
    }
}

/// What a layer reads, and what it should write.
pub struct Tensors<'a, T, U> {
    /// How the output's rows depend on those of each input.
    pub y: Axis,
    pub inputs: &'a [&'a [T]],
    pub expected: &'a [U],
    pub access: Access,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Plain,
    /// The output may be an input of its size.
    Elementwise,
    /// The input's rows have any alignment, and their places point so many bytes into them.
    Gather(usize),
}

/// One random layer on the bench.
pub struct Trial<'a> {
    pub kind: Kind,
    pub rng: Rng,
    pub slots: Slots,
    seed: u64,
    every_band: bool,
    call: Caller<'a>,
}

impl<'a> Trial<'a> {
    pub fn new(slots: Slots, every_band: bool, call: Caller<'a>, kind: Kind, seed: u64) -> Self {
        Self { kind, rng: Rng::with_seed(seed << 8 | kind as u64), slots, seed, every_band, call }
    }

    /// A table of random elements.
    pub fn random<T>(&mut self, len: usize, mut element: impl FnMut(&mut Rng) -> T) -> &'static mut [T] {
        self.slots.table(len, |_| element(&mut self.rng))
    }

    /// Checks the kernel that `select` picks.
    pub fn run<L: Debug, T: Pod, U: Element>(
        &mut self,
        layer: &L,
        tensors: &Tensors<'_, T, U>,
        select: impl Fn(Packer<'_>) -> Kernel<L>,
    ) {
        let (kernel, packed) = self.pack(select);
        let (height, mut first) = (tensors.y.output, 0);
        while first < height {
            let next = first + if self.every_band { 1 } else { self.length(height - first) };
            let last_end = if self.every_band { height } else { next };
            for end in next..=last_end {
                let slots = self.slots;
                self.run_band(layer, &kernel, packed, tensors, first..end);
                self.slots = slots;
            }
            first = next;
        }
    }

    /// From 1 to `most`.
    fn length(&mut self, most: usize) -> usize {
        self.rng.u32(1..=most as u32) as usize
    }

    fn pack<L>(&mut self, select: impl Fn(Packer<'_>) -> Kernel<L>) -> (Kernel<L>, Guarded) {
        let mut len = 0;
        select(&mut |bytes| len += bytes.len());
        let (table, mut packed) = (self.slots.table(len, |_| 0), 0);
        let kernel = select(&mut |bytes| {
            table[packed..][..bytes.len()].copy_from_slice(bytes);
            packed += bytes.len();
        });
        let buffer = self.slots.guarded(&mut self.rng, len, 4);
        buffer.write(table);
        (kernel, buffer)
    }

    fn run_band<L: Debug, T: Pod, U: Element>(
        &mut self,
        layer: &L,
        kernel: &Kernel<L>,
        packed: Guarded,
        tensors: &Tensors<'_, T, U>,
        rows: Range<usize>,
    ) {
        let width = tensors.expected.len() / tensors.y.output;
        let row_bytes = width * size_of::<U>();
        let output = self.slots.guarded(&mut self.rng, rows.len() * row_bytes, alignment(row_bytes));
        let scratch = self.slots.guarded(&mut self.rng, (kernel.scratch_bytes)(layer, rows.len()), 4);
        // Rows that the band does not depend on are in memory 0, where reading faults or gives other bytes.
        let memories = [core::ptr::null_mut(), self.slots.start()];
        let mut inputs = [Rows { memories: memories.as_ptr(), places: core::ptr::null() }; 2];
        let mut pieces = [[None; PIECES]; 2];
        let in_place = (tensors.access == Access::Elementwise).then(|| usize::from(self.rng.u8(..3)));
        for (i, input) in tensors.inputs.iter().enumerate() {
            let home = (in_place == Some(i) && size_of_val(*input) == size_of_val(tensors.expected))
                .then_some(output);
            let input =
                Input { bytes: bytemuck::cast_slice(input), height: tensors.y.input, access: tensors.access };
            inputs[i].places = self.scatter(input, tensors.y.reach(rows.clone()), home, &mut pieces[i]);
        }
        let (first, output_start) = (rows.start, output.start);
        let band = Band {
            first,
            rows: rows.len(),
            output: output_start,
            inputs,
            packed: packed.start,
            scratch: scratch.start,
        };
        let cost = (kernel.cost)(layer, rows.len());
        let call = Call { kind: self.kind, seed: self.seed, path: kernel.path, layer, rows: &rows, cost };
        // SAFETY: The band is valid.
        (self.call)(call, &mut || unsafe { (kernel.run)(layer, &band) });

        assert!(scratch.read().is_some() && packed.read().is_some(), "wrote beyond the scratch: {call}");
        for (piece, bytes) in pieces.iter().flatten().flatten() {
            assert!(piece.read() == Some(bytes), "wrote to an input: {call}");
        }
        let written = output.read().unwrap_or_else(|| panic!("wrote beyond the output: {call}"));
        let expected = &tensors.expected[first * width..];
        for (i, (found, expected)) in bytemuck::cast_slice::<u8, U>(written).iter().zip(expected).enumerate()
        {
            assert!(found.matches(*expected), "element {i} is {found:?}, not {expected:?}: {call}");
        }
    }

    /// Copies `rows` of an input to `home`, or else in `pieces` to buffers of their own. Gives the places of all rows.
    fn scatter<'t>(
        &mut self,
        input: Input<'t>,
        mut rows: Range<usize>,
        home: Option<Guarded>,
        pieces: &mut [Option<(Guarded, &'t [u8])>; PIECES],
    ) -> *const Place {
        let row_bytes = input.bytes.len() / input.height;
        let (alignment, origin) =
            if let Access::Gather(origin) = input.access { (1, origin) } else { (alignment(row_bytes), 0) };
        let places = self.slots.table(input.height, |_| Place::new(0, 0));
        let piece_rows =
            if home.is_some() { rows.len() } else { self.length(4).pow(2).max(rows.len().div_ceil(PIECES)) };
        for piece in pieces {
            let len = piece_rows.min(rows.len());
            if len == 0 {
                break;
            }
            let bytes = &input.bytes[rows.start * row_bytes..][..len * row_bytes];
            let buffer = home.unwrap_or_else(|| self.slots.guarded(&mut self.rng, bytes.len(), alignment));
            buffer.write(bytes);
            *piece = home.is_none().then_some((buffer, bytes));
            let offset = buffer.start.addr() - self.slots.start().addr() + origin;
            for (i, y) in rows.by_ref().take(len).enumerate() {
                places[y] = Place::new(1, (offset + i * row_bytes) as u32);
            }
        }
        places.as_ptr()
    }
}

struct Input<'a> {
    bytes: &'a [u8],
    height: usize,
    access: Access,
}

fn alignment(row_bytes: usize) -> usize {
    if row_bytes.is_multiple_of(4) { 4 } else { 1 }
}
