//! Feeds a file to the protobuf decoder piece by piece, so that each weight is read once, into an allocation of its
//! own that its tensor then borrows. The file is never mapped, so nothing that happens to it later matters.

use std::io::{self, BufRead, BufReader, Read, Seek};

use bytes::{Buf, Bytes};

use crate::error::{Error, Result};
use crate::tensor::AlignedBytes;

/// The next `len` bytes of `reader`, aligned for any element.
pub(super) fn read_aligned(mut reader: impl Read, len: usize) -> Result<Bytes> {
    if len == 0 {
        return Ok(Bytes::new());
    }
    let mut block = AlignedBytes::zeroed(len)?;
    reader.read_exact(block.bytes_mut())?;
    Ok(block.into_shared())
}

/// A `Buf` cannot fail, so after a failure this gives zeros, which are no message.
pub(super) struct Stream<R> {
    reader: BufReader<R>,
    remaining: usize,
    failure: Option<Error>,
}

impl<R: Read + Seek> Stream<R> {
    pub fn new(source: R, len: usize) -> Self {
        let mut this = Self { reader: BufReader::new(source), remaining: len, failure: None };
        this.advance(0);
        this
    }

    pub fn finish(self) -> Result<()> {
        self.failure.map_or(Ok(()), Err)
    }

    /// Lets `read` take `len` bytes, and makes sure of one more.
    fn take_with<T: Default>(&mut self, len: usize, read: impl FnOnce(&mut BufReader<R>) -> Result<T>) -> T {
        self.remaining -= len;
        let attempt = || {
            let taken = read(&mut self.reader)?;
            if self.remaining > 0 && self.reader.fill_buf()?.is_empty() {
                return Err(Error::io(io::ErrorKind::UnexpectedEof.into()));
            }
            Ok(taken)
        };
        let outcome = self.failure.take().map_or_else(attempt, Err);
        outcome.map_err(|error| self.failure = Some(error)).unwrap_or_default()
    }
}

impl<R: Read + Seek> Buf for Stream<R> {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn chunk(&self) -> &[u8] {
        let bytes = if self.failure.is_some() { &[0; 1024] } else { self.reader.buffer() };
        &bytes[..self.remaining.min(bytes.len())]
    }

    fn advance(&mut self, len: usize) {
        self.take_with(len, |reader| reader.seek_relative(len as i64).map_err(Error::io));
    }

    fn copy_to_bytes(&mut self, len: usize) -> Bytes {
        self.take_with(len, |reader| read_aligned(reader, len))
    }
}

#[test]
fn a_file_that_ends_early_is_a_failure_wherever_it_does() {
    use prost::Message;

    use super::proto;

    let raw_data = Some((0..20_000).map(|at| at as u8).collect());
    let tensor =
        proto::Tensor { name: Some("w".into()), raw_data, float_data: vec![1.5; 3000], ..Default::default() };
    let file = tensor.encode_to_vec();
    for len in (0..file.len()).step_by(97).chain([file.len() - 1, file.len()]) {
        let mut stream = Stream::new(io::Cursor::new(&file[..len]), file.len());
        let decoded = proto::Tensor::decode(&mut stream);
        match stream.finish() {
            Ok(()) => assert_eq!((len, decoded.as_ref()), (file.len(), Ok(&tensor))),
            Err(_) => assert!(len < file.len()),
        }
    }
}

#[test]
fn a_weight_of_any_type_keeps_the_bytes_that_were_read() {
    use prost::Message;

    use super::{proto, tensor};
    use crate::tensor::DType;

    for &dtype in DType::ALL {
        let raw_data = Some(vec![1; dtype.element().bytes_for(3)].into());
        let file =
            proto::Tensor { dims: vec![3], data_type: Some(dtype.onnx()), raw_data, ..Default::default() }
                .encode_to_vec();
        let decoded = proto::Tensor::decode(&mut Stream::new(io::Cursor::new(&file), file.len())).unwrap();
        let weight = tensor::import(&decoded, &mut Default::default()).unwrap();
        assert!(std::ptr::eq(weight.bytes(), decoded.raw_data()), "{dtype}");
    }
}
