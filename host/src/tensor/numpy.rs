//! NumPy's `.npy` and `.npz` files.

use std::convert::identity;
use std::io::{self, BufReader, Cursor, Read, Write};
use std::path::Path;

use npyz::{Endianness, NpyHeader, Order, WriterBuilder};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::convert::check_fit;
use super::{Array, DType, ElementType, Layout, Shape, Storage, Tensor, TensorType, Tensors, cast};
use crate::allocate::reserved;
use crate::error::{Context, Error, Result, ensure, invalid, unsupported};
use crate::{files, limits};

/// NumPy itself reads no longer header.
const HEADER_LIMIT: usize = 10_000;

/// The most bytes before the header.
const PREFIX_BYTES: usize = 12;

/// More than the headers of an array and of its entry in an archive.
const ENTRY_OVERHEAD: usize = 512;

/// The elements that are read and converted at a time.
const BLOCK_ELEMENTS: usize = 1 << 13;

impl Tensor {
    /// Reads a `.npy` file in either byte order, in C or Fortran order. The tensor has the file's element type, from which
    /// [`convert`](Self::convert) gives another.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        files::open(path.as_ref(), limits::ARRAYS, |file, len| read_array(file, len, identity)?.to_tensor())
    }
}

impl Tensors {
    /// Reads an `.npz` file, compressed or not. Each array is read as by [`Tensor::load`].
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_where(path, |_| true)
    }

    /// Reads only the arrays whose names are wanted, so that the others may be of any type and size.
    pub fn load_where(path: impl AsRef<Path>, is_wanted: impl FnMut(&str) -> bool) -> Result<Self> {
        read_archive(path.as_ref(), is_wanted, identity)?
            .into_iter()
            .map(|(name, array)| Ok((name, array.to_tensor()?)))
            .collect()
    }

    /// Writes an `.npz` file, whole or not at all. NumPy has no bfloat16 and no 4-bit integers, so those are saved as
    /// `float32`, `int8` and `uint8`, which hold the same values.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        // The archive is made in memory, since its writer would print to standard error if the disk were full.
        let room = self.iter().map(|(name, tensor)| {
            tensor.ty().with_dtype(saved_as(tensor.dtype())).bytes() + 2 * name.len() + ENTRY_OVERHEAD
        });
        let mut archive = ZipWriter::new(Cursor::new(reserved(room.sum::<usize>() + ENTRY_OVERHEAD)?));
        let options =
            SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
        files::write(path.as_ref(), |file| {
            for (name, tensor) in self.iter() {
                archive.start_file(format!("{name}.npy"), options)?;
                write_array(&mut archive, &tensor.cast(saved_as(tensor.dtype())).map_err(io::Error::other)?)?;
            }
            file.write_all(archive.finish()?.get_ref())
        })
    }
}

/// The wanted arrays of an `.npz` file, each to be read as the type that `read_as` gives for its own.
pub(crate) fn read_archive(
    path: &Path,
    mut is_wanted: impl FnMut(&str) -> bool,
    read_as: fn(DType) -> DType,
) -> Result<Vec<(String, Array)>> {
    files::open(path, limits::ARRAYS, |file, len| {
        let damaged = |cause| Error::malformed("not an .npz file, or a truncated one", cause);
        let mut archive = ZipArchive::new(BufReader::new(file)).map_err(damaged)?;
        let (mut wanted, mut total, limit) = (Vec::new(), 0u64, limits::unpacked_bytes(len));
        for index in 0..archive.len() {
            let entry = archive.by_index_raw(index).map_err(damaged)?;
            let file_name = entry.name().map_err(damaged)?;
            let name = file_name.strip_suffix(".npy").unwrap_or(&file_name);
            if is_wanted(name) {
                wanted.push((index, name.to_owned(), entry.size()));
                total = total.saturating_add(entry.size());
            }
        }
        ensure!(
            total <= limit,
            "it unpacks to {total} bytes, past the limit of {limit} for a file of its size; save it uncompressed"
        );
        let read = |(index, name, len): (usize, String, u64)| {
            // The checksum is compared only on reading past the end.
            let mut entry = archive.by_index(index).map_err(damaged)?.take(len + 1);
            let array = read_array(&mut entry, len, read_as).context(|| format!("array {name:?}"))?;
            io::copy(&mut entry, &mut io::sink())
                .map_err(|cause| Error::malformed(format_args!("array {name:?} is damaged"), cause))?;
            ensure!(entry.limit() > 0, "array {name:?} is damaged (it is longer than stated)");
            Ok((name, array))
        };
        wanted.into_iter().map(read).collect()
    })
}

fn saved_as(dtype: DType) -> DType {
    match dtype {
        DType::BF16 => DType::F32,
        DType::I4 => DType::I8,
        DType::U4 => DType::U8,
        _ => dtype,
    }
}

fn write_array(out: impl Write, tensor: &Tensor) -> io::Result<()> {
    let dtype = tensor.dtype();
    let descr = dtype.element().numpy.expect("it is of a type that NumPy has");
    let byte_order = if dtype.bytes() == 1 { '|' } else { '<' };
    let descr = npyz::DType::Plain(format!("{byte_order}{descr}").parse().map_err(io::Error::other)?);
    let shape: Vec<_> = tensor.shape().iter().map(|&dim| dim as u64).collect();
    let header = npyz::WriteOptions::new_header_only().dtype(descr).shape(&shape);
    header.writer(out).write_header_only()?.write_all(tensor.bytes())
}

/// The parser takes a header's stated length on trust, and time that is exponential in its nesting.
fn check_header(start: &[u8]) -> Result<()> {
    let (len, rest) = match *start {
        [0x93, _, _, _, _, _, 1, _, a, b, ref rest @ ..] => (u16::from_le_bytes([a, b]).into(), rest),
        [0x93, _, _, _, _, _, _, _, a, b, c, d, ref rest @ ..] => {
            (u32::from_le_bytes([a, b, c, d]) as usize, rest)
        }
        [b'P', b'K', ..] => return Err(invalid!("it is an .npz archive, and not one .npy array")),
        _ => (1, &[][..]),
    };
    ensure!(len <= HEADER_LIMIT, "its header has {len} bytes, past the limit of {HEADER_LIMIT}");
    let header = rest
        .get(..len)
        .ok_or_else(|| invalid!("not a .npy array, or a truncated one (it has no whole header)"))?;
    let brackets = header.iter().filter(|byte| b"{[(".contains(byte)).count();
    ensure!(brackets <= 4, "the header describes nested records, not an array of numbers");
    Ok(())
}

fn read_array(mut reader: impl Read, len: u64, read_as: fn(DType) -> DType) -> Result<Array> {
    let mut start = Vec::new();
    reader
        .by_ref()
        .take((PREFIX_BYTES + HEADER_LIMIT) as u64)
        .read_to_end(&mut start)
        .map_err(|cause| Error::malformed("damaged", cause))?;
    check_header(&start)?;
    let mut reader = start.chain(reader);
    let header = NpyHeader::from_reader(&mut reader)
        .map_err(|cause| Error::malformed("not a .npy array, or a truncated one", cause))?;
    let refuse = || unsupported!("the element type {} is not a number or a bool", header.dtype().descr());
    let npyz::DType::Plain(descr) = header.dtype() else { return Err(refuse()) };
    let code = format!("{}{}", descr.type_char().to_str(), descr.size_field());
    let element = ElementType::find(|element| element.numpy == Some(&code))
        .and_then(ElementType::dtype)
        .ok_or_else(refuse)?;
    let shape: Shape = header.shape().iter().map(|&dim| usize::try_from(dim).unwrap_or(usize::MAX)).collect();
    let ty = TensorType::new(read_as(element), shape)?;

    let (stored, mut storage) = read_elements(reader, len, element, descr.endianness(), &ty)?;
    if header.order() == Order::Fortran {
        storage = row_major(storage.bytes(), stored.bytes(), &ty)?;
    }
    Array::new(ty, stored, storage)
}

/// The elements of `ty` in the file's order, and their type: the file's if that is narrower, or else that of `ty`.
fn read_elements(
    mut reader: impl Read,
    file_bytes: u64,
    element: DType,
    endianness: Endianness,
    ty: &TensorType,
) -> Result<(DType, Storage)> {
    let (dtype, width) = (ty.dtype(), element.bytes());
    let stored = if width < dtype.bytes() { element } else { dtype };
    // The shape is only a claim until the elements have been read.
    let room = (file_bytes / width as u64).min(ty.elements() as u64) as usize;
    let mut storage = Storage::zeroed(stored.bytes() * room)?;
    let truncated =
        |read| format!("truncated or damaged after {read} of the {} values of {ty}", ty.elements());
    let (mut block, mut read) = (Storage::zeroed(width * room.min(BLOCK_ELEMENTS))?, 0);
    for target in storage.bytes_mut()?.chunks_mut(stored.bytes() * BLOCK_ELEMENTS) {
        let count = BLOCK_ELEMENTS.min(room - read);
        let block = &mut block.bytes_mut()?[..count * width];
        let mut filled = Cursor::new(&mut *block);
        let outcome = io::copy(&mut reader.by_ref().take((count * width) as u64), &mut filled);
        let found = filled.position() as usize / width;
        outcome.map_err(|cause| Error::malformed(truncated(read + found), cause))?;
        ensure!(found == count, "{}", truncated(read + found));
        if endianness == Endianness::Big {
            block.chunks_exact_mut(width).for_each(<[u8]>::reverse);
        }
        if stored != element || stored == DType::Bool {
            check_fit(element, block, read..read + count, dtype)?;
        }
        cast(element, block, 0, stored, target);
        read += count;
    }
    ensure!(read == ty.elements(), "{}", truncated(read));
    Ok((stored, storage))
}

/// Reorders elements of `width` bytes that lie in Fortran's order.
fn row_major(source: &[u8], width: usize, ty: &TensorType) -> Result<Storage> {
    let layout = Layout::dense_in(ty.shape(), &Shape::from_iter((0..ty.rank()).rev()));
    let mut storage = Storage::zeroed(source.len())?;
    for (index, target) in storage.bytes_mut()?.chunks_exact_mut(width).enumerate() {
        target.copy_from_slice(&source[layout.position(index) * width..][..width]);
    }
    Ok(storage)
}
