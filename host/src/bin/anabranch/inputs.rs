//! A model's inputs, from `--input` or from a seed.

use std::collections::HashSet;
use std::path::Path;

use anabranch::{Executable, Model, Tensor, Tensors};

use crate::paths::has_extension;
use crate::report::{Failure, print_message, usage};

/// Reads every `--input`, and converts the arrays to the model's types.
pub fn read(model: &Model, arguments: &[String]) -> Result<Tensors, Failure> {
    let mut inputs = Tensors::new();
    for argument in arguments {
        for (name, tensor) in read_one(model, argument)?.iter() {
            if inputs.insert(name, tensor.clone()).is_some() {
                return Err(usage!("the input {name:?} is given twice"));
            }
        }
    }
    let missing = model.inputs().iter().filter(|input| inputs.get(input.name()).is_none());
    let missing: Vec<_> = missing.map(|input| format!("{:?} ({input})", input.name())).collect();
    let converted = model.convert_inputs(&inputs)?;
    if !arguments.is_empty() && !missing.is_empty() {
        return Err(usage!("these inputs are missing: {}", missing.join(", ")));
    }
    Ok(converted)
}

/// Every file that is read for the model at `path` and its `--input` arguments.
pub fn files<'a>(path: &'a Path, model: &'a Model, arguments: &'a [String]) -> Vec<&'a Path> {
    let arrays =
        arguments.iter().map(|argument| Path::new(named(argument).map_or(&argument[..], |(_, file)| file)));
    arrays.chain([path]).chain(model.data_files().iter().map(AsRef::as_ref)).collect()
}

/// The two parts of `NAME=FILE`, unless all of it is a file's name.
fn named(argument: &str) -> Option<(&str, &str)> {
    argument.split_once('=').filter(|_| !Path::new(argument).exists())
}

fn read_one(model: &Model, argument: &str) -> Result<Tensors, Failure> {
    let path = Path::new(argument);
    let only_input = if let [input] = model.inputs() { Some(input.name()) } else { None };
    if let Some((name, file)) = named(argument) {
        return Ok([(name, Tensor::load(file)?)].into());
    }
    if has_extension(path, "npy") {
        let unnamed = || usage!("say which input this is, as --input NAME={argument}");
        return Ok([(only_input.ok_or_else(unnamed)?, Tensor::load(path)?)].into());
    }
    // A weight is kept, to be refused: whoever gave it expects it to be used.
    let names: HashSet<_> = model.inputs().iter().map(|input| input.name()).collect();
    let is_known = |name: &str| names.contains(name) || model.has_weight(name);
    let mut others = Vec::new();
    let arrays = Tensors::load_where(path, |name| {
        others.extend((!is_known(name)).then(|| name.to_owned()));
        is_known(name)
    })?;
    // This is the name that `numpy.savez(file, array)` gives.
    if let (Some(name), 0, true) = (only_input, arrays.len(), others == ["arr_0"]) {
        return Ok(Tensors::load(path)?.iter().map(|(_, tensor)| (name, tensor.clone())).collect());
    }
    if !others.is_empty() {
        print_message(format_args!("note: the arrays {others:?} in {argument} are not inputs of the model"));
    }
    Ok(arrays)
}

/// Floats from -1 to 1. Integers are 0 or 1, which suits masks and is a valid index almost anywhere.
pub fn seeded(executable: &Executable, seed: u64) -> anabranch::Result<Tensors> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let inputs = executable.inputs().map(|(name, ty)| {
        let tensor = match ty.dtype() {
            float if float.is_float() => {
                Tensor::from_fn(ty.shape(), |_| rng.f32() * 2.0 - 1.0)?.convert(float)
            }
            other => Tensor::from_fn(ty.shape(), |_| rng.bool())?.convert(other),
        };
        Ok((name, tensor?))
    });
    inputs.collect()
}
