//! The model as a C library: a package that wraps its crate, a header, and CMake's rules.

use super::{Arena, arenas, fill, inputs, joined, outputs, quoted, rust};
use crate::compile::chip::ChipModel;
use crate::compile::chip::tables::Port;
use crate::tensor::DType;

pub fn manifest(model: &ChipModel) -> String {
    fill(include_str!("templates/c.Cargo.toml.in"), model, &[])
}

pub fn cmake(model: &ChipModel) -> String {
    fill(include_str!("templates/CMakeLists.txt.in"), model, &[("target", model.options.chip.rust_target())])
}

pub fn library(model: &ChipModel) -> String {
    let arenas = arenas(model);
    let parameters = joined(&arenas, ", ", |arena| {
        format!("{}: Option<&mut Arena<{{ model::{} }}>>", arena.name, arena.size)
    });
    let lent = joined(&arenas, ", ", |arena| format!("{}?", arena.name));
    let names = [("parameters", parameters.as_str()), ("lent", &lent)];
    let accessor = |(name, port): (String, &Port), mutability, expression: String| {
        let pointer = format!("*{mutability} {}", rust::element(port));
        let null = if mutability == "mut" { "null_mut" } else { "null" };
        let own =
            [("port", name.as_str()), ("pointer", &pointer), ("expression", &expression), ("null", null)];
        fill(include_str!("templates/c.port.rs.in"), model, &[&names[..], &own].concat())
    };
    let input = |port: (String, &Port)| accessor(port.clone(), "mut", format!("{}().as_mut_ptr()", port.0));
    let output = |port: (String, &Port)| {
        accessor(port.clone(), "const", format!("resume(usize::MAX).finish().{}().as_ptr()", port.0))
    };
    let ports = joined(inputs(model), "", input) + &joined(outputs(model), "", output);
    fill(include_str!("templates/c.lib.rs.in"), model, &[names[0], names[1], ("ports", &ports)])
}

pub fn header(model: &ChipModel) -> String {
    let (arenas, name, prefix) = (arenas(model), model.name(), model.name().to_ascii_uppercase());
    let parameters = joined(&arenas, ", ", |arena| format!("{name}_{0} *{0}", arena.name));
    let arena_type = |Arena { name: own, size, bytes, region }: &Arena| {
        let define =
            if arenas.len() > 1 { format!("#define {prefix}_{size} {bytes}u\n") } else { String::new() };
        // C has no empty arrays.
        let words = (bytes / 4).max(1);
        format!(
            "// The model's memory{region}.\n{define}typedef struct {{\n    uint32_t words[{words}];\n}} {name}_{own};\n\n"
        )
    };
    let port = |(own, port): (String, &Port), qualifier| {
        let constant = format!("{prefix}_{}", own.to_ascii_uppercase());
        let mut text = format!("// {}, of shape {:?}\n", quoted(&port.name), port.ty.shape());
        text += &format!("#define {constant}_LEN {}u\n", port.ty.elements());
        if let Some(affine) = port.quantization {
            text += &format!(
                "#define {constant}_SCALE {:?}f\n#define {constant}_ZERO_POINT ({})\n",
                affine.scale, affine.zero_point
            );
        }
        text + &format!("{qualifier}{} *{name}_{own}({parameters});\n\n", element(port))
    };
    let values = [
        ("arena_bytes", model.arena_bytes().to_string()),
        ("weight_bytes", model.weight_bytes().to_string()),
        ("flash_bytes", model.flash_bytes().to_string()),
        ("kernels", model.kernels().to_string()),
        ("arenas", joined(&arenas, "", arena_type)),
        (
            "ports",
            joined(inputs(model), "", |own| port(own, ""))
                + &joined(outputs(model), "", |own| port(own, "const ")),
        ),
        ("parameters", parameters.clone()),
    ];
    fill(
        include_str!("templates/header.h.in"),
        model,
        &values.each_ref().map(|(key, value)| (*key, value.as_str())),
    )
}

fn element(port: &Port) -> &'static str {
    match port.ty.dtype() {
        DType::I8 => "int8_t",
        DType::U8 => "uint8_t",
        _ => "float",
    }
}
