//! Feeds a file to the protobuf decoder piece by piece, so that each weight is read once, straight into its tensor.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Seek};

use prost::bytes::{Buf, Bytes};

use crate::error::{Error, Result};
use crate::tensor::{DType, Tensor, TensorType};

/// A shorter field is not worth a tensor of its own.
const LEAST_BLOCK_BYTES: usize = 1024;

/// The long fields of a file, each as floats, by the address of its bytes.
#[derive(Default)]
pub(super) struct Blocks(HashMap<usize, Tensor>);

impl Blocks {
    /// The floats whose bytes are `field`.
    pub fn find(&self, field: &[u8]) -> Option<&Tensor> {
        self.0.get(&field.as_ptr().addr())
    }
}

struct Block(Tensor);

impl AsRef<[u8]> for Block {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

/// A `Buf` cannot fail, so after a failure this gives zeros, which are no message.
pub(super) struct Stream<R> {
    reader: BufReader<R>,
    remaining: usize,
    blocks: Blocks,
    failure: Option<Error>,
}

impl<R: Read + Seek> Stream<R> {
    pub fn new(source: R, len: usize) -> Self {
        let mut this =
            Self { reader: BufReader::new(source), remaining: len, blocks: Blocks::default(), failure: None };
        this.advance(0);
        this
    }

    pub fn finish(self) -> Result<Blocks> {
        self.failure.map_or(Ok(self.blocks), Err)
    }

    /// Lets `read` take `len` bytes, and makes sure of one more.
    fn take_with<T: Default>(&mut self, len: usize, read: impl FnOnce(&mut BufReader<R>) -> Result<T>) -> T {
        self.remaining -= len;
        let attempt = || {
            let taken = read(&mut self.reader)?;
            match self.remaining > 0 && self.reader.fill_buf().map_err(Error::io)?.is_empty() {
                true => Err(Error::io(io::ErrorKind::UnexpectedEof)),
                false => Ok(taken),
            }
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
        let is_block = len >= LEAST_BLOCK_BYTES && len.is_multiple_of(size_of::<f32>());
        let Some(ty) = TensorType::new(DType::F32, [len / size_of::<f32>()]).ok().filter(|_| is_block) else {
            return self.take_with(len, |reader| {
                let mut bytes = crate::allocate::zeroed(len)?;
                reader.read_exact(&mut bytes).map(|()| bytes.into()).map_err(Error::io)
            });
        };
        let block = self.take_with(len, |reader| {
            let mut block = Tensor::zeros(&ty)?;
            reader.read_exact(block.bytes_mut()).map(|()| Some(block)).map_err(Error::io)
        });
        block.map_or(Bytes::new(), |block| {
            self.blocks.0.insert(block.bytes().as_ptr().addr(), block.clone());
            Bytes::from_owner(Block(block))
        })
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
            Ok(blocks) => {
                assert_eq!((len, decoded.as_ref()), (file.len(), Ok(&tensor)));
                assert!(blocks.find(decoded.unwrap().raw_data()).is_some());
            }
            Err(_) => assert!(len < file.len()),
        }
    }
}
