//! NumPy's `.npy` and `.npz` files.

use std::io::{self, Cursor, Read, Write};
use std::path::Path;

use npyz::half::f16;
use npyz::{NpyFile, Order, TypeChar, WriterBuilder};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{DType, Element, Layout, Storage, Tensor, TensorType, Tensors};
use crate::error::{Context, Result, ensure, invalid, unsupported};
use crate::files;

/// NumPy itself reads no longer header.
const HEADER_LIMIT: u64 = 10_000;

impl Tensor {
    /// Reads a `.npy` file in either byte order, in C or Fortran order. Floats of any width become
    /// `float32`, and integers `int32` or `int64`, whichever holds their type.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        files::read(path.as_ref(), |bytes| read_array(&bytes[..]))
    }
}

impl Tensors {
    /// Reads an `.npz` file, compressed or not. Each array is read as by [`Tensor::load`].
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_where(path, |_| true)
    }

    /// Reads only the arrays whose names are wanted, so that the others may be of any type and size.
    pub fn load_where(path: impl AsRef<Path>, mut is_wanted: impl FnMut(&str) -> bool) -> Result<Self> {
        files::read(path.as_ref(), |bytes| {
            let damaged = |cause| invalid!("not an .npz file, or a truncated one ({cause})");
            let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
            let mut tensors = Self::new();
            for index in 0..archive.len() {
                let mut entry = archive.by_index(index).map_err(damaged)?;
                let file_name = entry.name().map_err(damaged)?.into_owned();
                let name = file_name.strip_suffix(".npy").unwrap_or(&file_name);
                if !is_wanted(name) {
                    continue;
                }
                let tensor = read_array(&mut entry).context(|| format!("array {name:?}"))?;
                // The checksum is compared only at the end of the entry.
                io::copy(&mut entry, &mut io::sink())
                    .map_err(|cause| invalid!("array {name:?} is damaged ({cause})"))?;
                tensors.insert(name, tensor);
            }
            Ok(tensors)
        })
    }

    /// Writes an `.npz` file, whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        files::write(path.as_ref(), |file| {
            let mut archive = ZipWriter::new(file);
            let options =
                SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
            for (name, tensor) in self.iter() {
                archive.start_file(format!("{name}.npy"), options)?;
                let out = io::BufWriter::new(&mut archive);
                match &*tensor.storage {
                    Storage::F32(values) => write_array(out, tensor.shape(), values.iter().copied()),
                    Storage::I64(values) => write_array(out, tensor.shape(), values.iter().copied()),
                    Storage::I32(values) => write_array(out, tensor.shape(), values.iter().copied()),
                    Storage::Bool(values) => {
                        write_array(out, tensor.shape(), values.iter().map(|&value| value != 0))
                    }
                }?;
            }
            archive.finish().map(drop).map_err(io::Error::from)
        })
    }
}

fn write_array<T: npyz::AutoSerialize>(
    out: impl Write,
    shape: &[usize],
    values: impl Iterator<Item = T>,
) -> io::Result<()> {
    let shape: Vec<_> = shape.iter().map(|&dim| dim as u64).collect();
    let mut writer = npyz::WriteOptions::new().default_dtype().shape(&shape).writer(out).begin_nd()?;
    writer.extend(values)?;
    writer.finish()
}

/// The parser takes a header's stated length on trust, and time that is exponential in its nesting.
fn check_header(start: &[u8]) -> Result<()> {
    let header = match *start {
        [0x93, _, _, _, _, _, 1, _, a, b, ref rest @ ..] => rest.get(..u16::from_le_bytes([a, b]).into()),
        [0x93, _, _, _, _, _, _, _, a, b, c, d, ref rest @ ..] => {
            rest.get(..u32::from_le_bytes([a, b, c, d]) as usize)
        }
        _ => None,
    };
    let header =
        header.ok_or_else(|| invalid!("not a .npy array, or a truncated one (it has no whole header)"))?;
    let brackets = header.iter().filter(|byte| b"{[(".contains(byte)).count();
    ensure!(brackets <= 4, "the header describes nested records, not an array of numbers");
    Ok(())
}

fn read_array(mut reader: impl Read) -> Result<Tensor> {
    let mut start = Vec::new();
    reader
        .by_ref()
        .take(HEADER_LIMIT)
        .read_to_end(&mut start)
        .map_err(|cause| invalid!("damaged ({cause})"))?;
    check_header(&start)?;
    let file = NpyFile::new(io::BufReader::new(start.chain(reader)))
        .map_err(|cause| invalid!("not a .npy array, or a truncated one ({cause})"))?;
    let refuse = || unsupported!("the element type {} is not a number or a bool", file.dtype().descr());
    let npyz::DType::Plain(ty) = file.dtype() else { return Err(refuse()) };
    match (ty.type_char(), ty.size_field()) {
        (TypeChar::Float, 2) => read_values(file, |value: f16| Some(value.to_f32())),
        (TypeChar::Float, 4) => read_values(file, Some::<f32>),
        (TypeChar::Float, 8) => read_values(file, |value: f64| Some(value as f32)),
        (TypeChar::Int, 1) => read_values(file, |value: i8| Some(i32::from(value))),
        (TypeChar::Int, 2) => read_values(file, |value: i16| Some(i32::from(value))),
        (TypeChar::Int, 4) => read_values(file, Some::<i32>),
        (TypeChar::Int, 8) => read_values(file, Some::<i64>),
        (TypeChar::Uint, 1) => read_values(file, |value: u8| Some(i32::from(value))),
        (TypeChar::Uint, 2) => read_values(file, |value: u16| Some(i32::from(value))),
        (TypeChar::Uint, 4) => read_values(file, |value: u32| Some(i64::from(value))),
        (TypeChar::Uint, 8) => read_values(file, |value: u64| i64::try_from(value).ok()),
        (TypeChar::Bool, 1) => read_values(file, Some::<bool>),
        _ => Err(refuse()),
    }
}

fn read_values<S: npyz::Deserialize, T: Element>(
    file: NpyFile<impl Read>,
    convert: impl Fn(S) -> Option<T>,
) -> Result<Tensor> {
    let shape: Vec<_> = file.shape().iter().map(|&dim| usize::try_from(dim).unwrap_or(usize::MAX)).collect();
    let (ty, order) = (TensorType::new(T::DTYPE, shape)?, file.order());
    let mut values = Vec::new();
    for value in file.data::<S>().map_err(|cause| invalid!("{cause}"))? {
        let value = value.map_err(|cause| {
            invalid!(
                "truncated or damaged after {} of the {} values of {ty} ({cause})",
                values.len(),
                ty.elements()
            )
        })?;
        values.push(
            convert(value).ok_or_else(|| invalid!("value {} does not fit {}", values.len(), DType::I64))?,
        );
    }
    if order == Order::Fortran {
        let stored = Layout::dense_in(ty.shape(), &(0..ty.rank()).rev().collect::<Vec<_>>());
        values = (0..values.len()).map(|number| values[stored.position(number)]).collect();
    }
    Tensor::new(ty.shape(), values)
}
