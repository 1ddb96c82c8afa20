//! Cuts a network's layers into bands of rows, and its tensors into the buffers that those bands fill.

use std::ops::Range;

use smallvec::SmallVec;

use crate::targets::micro::{Layer, Network, Source, Storage};

/// About how many instructions the executor takes to start a kernel.
pub(super) const LAUNCH_COST: u64 = 90;

/// An input is given up in at most so many pieces as it is read.
const INPUT_PIECES: usize = 32;

/// A range of a tensor that is placed on its own.
pub(super) struct Piece {
    pub tensor: usize,
    pub bytes: Range<usize>,
    /// The layer that first writes it; `None` for an input's.
    pub first_layer: Option<usize>,
    /// The last layer that uses it; `usize::MAX` for an output's.
    pub last_layer: Option<usize>,
}

impl Piece {
    pub fn padded_bytes(&self) -> usize {
        self.bytes.len().next_multiple_of(4)
    }
}

/// One kernel: a band of a layer's rows.
pub(super) struct Call {
    pub layer: usize,
    pub rows: Range<usize>,
    pub scratch_bytes: usize,
    pub cost: u64,
    /// The pieces that it uses. It writes the last.
    pub pieces: SmallVec<[usize; 8]>,
    /// For each of those, the calls of the latest layer before its own that write it. They need the earlier ones.
    pub needs: SmallVec<[usize; 8]>,
}

impl Call {
    pub fn written(&self) -> usize {
        self.pieces[self.pieces.len() - 1]
    }
}

pub(super) struct Bands {
    /// In the order of their tensors, and of their bytes.
    pub pieces: Vec<Piece>,
    /// In the order of their layers, and of their rows.
    pub calls: Vec<Call>,
    /// Where each tensor's pieces start, and where the last one's end.
    first_pieces: Vec<usize>,
    /// Likewise for each layer's calls.
    pub first_calls: Vec<usize>,
}

impl Bands {
    /// The piece that holds this byte of `tensor`.
    pub fn piece_at(&self, tensor: usize, byte: usize) -> usize {
        let own = self.pieces_of(tensor);
        own.start + self.pieces[own].partition_point(|piece| piece.bytes.end <= byte)
    }

    pub fn pieces_of(&self, tensor: usize) -> Range<usize> {
        self.first_pieces[tensor]..self.first_pieces[tensor + 1]
    }

    pub fn cost(&self) -> u64 {
        self.calls.iter().fold(0, |cost, call| call.cost.saturating_add(cost))
    }

    /// Each piece that these rows of a layer read, with the bytes of it that they may.
    pub fn reads(&self, layer: &Layer, rows: Range<usize>, mut visit: impl FnMut(usize, Range<usize>)) {
        for input in &layer.inputs {
            let (Storage::Tensor(tensor), reach) = (input.storage, input.axis.reach(rows.clone())) else {
                continue;
            };
            if reach.is_empty() {
                continue;
            }
            let (first, last) = (input.bytes(reach.start), input.bytes(reach.end - 1));
            let hull = first.start.min(last.start)..first.end.max(last.end);
            for piece in self.piece_at(tensor, hull.start)..=self.piece_at(tensor, hull.end - 1) {
                let own = &self.pieces[piece].bytes;
                visit(piece, hull.start.max(own.start)..hull.end.min(own.end));
            }
        }
    }
}

/// What holds of a network for any heights of bands.
pub(super) struct Cutter<'a> {
    pub network: &'a Network,
    /// For each tensor, the places where it may be cut, in order. No row of any layer lies across one.
    seams: Vec<Vec<usize>>,
    /// For each layer, whether it is the first to write its rows. Only those choose where their tensors are cut.
    pub is_leader: Vec<bool>,
    /// For each tensor, the first layer that reads it into another, and with which of its inputs.
    first_readers: Vec<Option<(usize, &'a Source)>>,
    cuts_inputs: bool,
}

impl<'a> Cutter<'a> {
    /// If it `cuts_inputs`, the pieces of each input must be laid together.
    pub fn new(network: &'a Network, cuts_inputs: bool) -> Self {
        let tensors = network.tensors.len();
        let (mut rows, mut written) = (vec![Vec::new(); tensors], vec![0; tensors]);
        let (mut is_leader, mut first_readers) = (Vec::new(), vec![None; tensors]);
        network.inputs.iter().for_each(|port| written[port.tensor] = usize::MAX);
        for (number, Layer { inputs, output, .. }) in network.layers.iter().enumerate() {
            rows[output.tensor].extend((0..output.rows).map(|row| output.bytes(row..row + 1)));
            is_leader.push(output.start >= written[output.tensor]);
            written[output.tensor] = written[output.tensor].max(output.bytes(0..output.rows).end);
            for input in inputs {
                let Storage::Tensor(tensor) = input.storage else { continue };
                rows[tensor].extend(input.rows().map(|row| input.bytes(row)));
                if tensor != output.tensor {
                    first_readers[tensor].get_or_insert((number, input));
                }
            }
        }
        let mut seams: Vec<_> = rows.into_iter().map(seams_between).collect();
        network.inputs.iter().for_each(|port| seams[port.tensor].retain(|seam| seam.is_multiple_of(4)));
        network.outputs.iter().for_each(|port| seams[port.tensor].clear());
        Self { network, seams, is_leader, first_readers, cuts_inputs }
    }

    /// `heights` has the rows of a band for each layer.
    pub fn cut(&self, heights: &[usize]) -> Bands {
        let ends = self.band_ends(heights);
        let mut bands = self.pieces(&ends);
        let mut writers = vec![0..0; bands.pieces.len()];
        for (number, layer) in self.network.layers.iter().enumerate() {
            let (output, first_call) = (layer.output, bands.calls.len());
            let mut start = 0;
            while start < output.rows {
                let written = bands.piece_at(output.tensor, output.bytes(start..start).start);
                let piece_end = (bands.pieces[written].bytes.end - output.start) / output.row_bytes;
                let end = ends[number][ends[number].partition_point(|&end| end <= start)].min(piece_end);
                let mut pieces = SmallVec::<[usize; 8]>::new();
                bands.reads(layer, start..end, |piece, _| pieces.push(piece));
                pieces.push(written);
                let needs = pieces.iter().flat_map(|&piece| writers[piece].clone()).collect();
                pieces.iter().for_each(|&piece| bands.pieces[piece].last_layer = Some(number));
                bands.pieces[written].first_layer.get_or_insert(number);
                let (cost, scratch_bytes) =
                    (layer.kernel.cost(end - start), layer.kernel.scratch_bytes(end - start));
                let cost = cost.saturating_add(LAUNCH_COST);
                bands.calls.push(Call {
                    layer: number,
                    rows: start..end,
                    scratch_bytes,
                    cost,
                    pieces,
                    needs,
                });
                start = end;
            }
            for (call, own) in bands.calls.iter().enumerate().skip(first_call) {
                let latest = &mut writers[own.written()];
                *latest = if latest.end > first_call { latest.start } else { call }..call + 1;
            }
            bands.first_calls.push(bands.calls.len());
        }
        for piece in
            self.network.inputs.iter().flat_map(|port| bands.pieces_of(port.tensor)).collect::<Vec<_>>()
        {
            bands.pieces[piece].first_layer = None;
        }
        for port in &self.network.outputs {
            bands.pieces[bands.first_pieces[port.tensor]].last_layer = Some(usize::MAX);
        }
        bands
    }

    /// For each layer, the rows at which its bands end. They are staggered to end where the next layer's needs do, so
    /// that a window keeps two bands alive and not three.
    fn band_ends(&self, heights: &[usize]) -> Vec<Vec<usize>> {
        let mut ends: Vec<Vec<usize>> = vec![Vec::new(); heights.len()];
        for (number, Layer { output, .. }) in self.network.layers.iter().enumerate().rev() {
            let height = if self.is_leader[number] { heights[number] } else { output.rows };
            let first_need = self.first_readers[output.tensor].and_then(|(reader, input)| {
                let rows = input.axis.reach(0..ends[reader][0]);
                let end = input.bytes(rows.last()?).end.checked_sub(output.start)?;
                Some(end.div_ceil(output.row_bytes))
                    .filter(|&rows| rows < output.rows && height < output.rows)
            });
            let first = first_need.map_or(height, |rows| (rows + height - 1) % height + 1);
            ends[number] = (first..output.rows).step_by(height).chain([output.rows]).collect();
        }
        ends
    }

    fn pieces(&self, ends: &[Vec<usize>]) -> Bands {
        let mut cuts = vec![Vec::new(); self.seams.len()];
        for port in self.network.inputs.iter().filter(|_| self.cuts_inputs) {
            let seams = &self.seams[port.tensor];
            cuts[port.tensor].extend(seams.iter().step_by(seams.len().div_ceil(INPUT_PIECES).max(1)));
        }
        for ((Layer { output, .. }, ends), _) in
            self.network.layers.iter().zip(ends).zip(&self.is_leader).filter(|(_, is)| **is)
        {
            let wanted = ends.iter().map(|&end| output.bytes(0..end).end);
            cuts[output.tensor]
                .extend(wanted.filter(|cut| self.seams[output.tensor].binary_search(cut).is_ok()));
        }
        let mut bands =
            Bands { pieces: Vec::new(), calls: Vec::new(), first_pieces: vec![0], first_calls: vec![0] };
        for (tensor, cuts) in cuts.into_iter().enumerate() {
            let mut start = 0;
            for end in cuts.into_iter().chain([self.network.tensors[tensor]]) {
                bands.pieces.push(Piece { tensor, bytes: start..end, first_layer: None, last_layer: None });
                start = end;
            }
            bands.first_pieces.push(bands.pieces.len());
        }
        bands
    }
}

/// The starts of rows that no other row lies across. A piece is aligned to 4, so where a kernel may count on that of a
/// row, a seam is too.
fn seams_between(mut rows: Vec<Range<usize>>) -> Vec<usize> {
    let needs_words = rows.iter().any(|row| row.len().is_multiple_of(4));
    rows.sort_unstable_by_key(|row| row.start);
    let (mut seams, mut reach) = (Vec::new(), 1);
    for row in rows {
        if row.start >= reach && (row.start.is_multiple_of(4) || !needs_words) {
            seams.push(row.start);
        }
        reach = reach.max(row.end);
    }
    seams
}
