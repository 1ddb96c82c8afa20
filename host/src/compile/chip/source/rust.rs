//! The model as a Rust module, and as a crate.

use super::{arenas, fill, inputs, joined, outputs, quoted, weights_file};
use crate::compile::chip::ChipModel;
use crate::compile::chip::tables::{Layer, Port, Tables};
use crate::tensor::DType;

/// The entries of a table on one line.
const ENTRIES_PER_LINE: usize = 5;

pub fn manifest(model: &ChipModel, micro_folder: &str) -> String {
    // A JSON string is a TOML one too.
    let path = serde_json::Value::from(micro_folder).to_string();
    fill(include_str!("templates/Cargo.toml.in"), model, &[("path", &path)])
}

pub fn library(model: &ChipModel) -> String {
    fill(include_str!("templates/lib.rs.in"), model, &[("module", &body(model))])
}

pub fn module(model: &ChipModel) -> String {
    fill("// @notice@\n\n@module@", model, &[("module", &body(model))])
}

pub(super) fn element(port: &Port) -> &'static str {
    match port.ty.dtype() {
        DType::I8 => "i8",
        DType::U8 => "u8",
        _ => "f32",
    }
}

fn body(model: &ChipModel) -> String {
    let arenas = arenas(model);
    let region_sizes = joined(arenas.iter().filter(|_| arenas.len() > 1), "", |arena| {
        format!(
            "// The arena{}.\n/// The size of `{}`.\npub const {}: usize = {};\n",
            arena.region, arena.name, arena.size, arena.bytes
        )
    });
    let generic = |name: &str| format!("{}_LEN", name.to_ascii_uppercase());
    let accessor = |template, (name, port): (String, &Port)| {
        let array = format!("[{}; {}]", element(port), port.ty.elements());
        let place = format!("{:#x}", port.place.0);
        fill(
            template,
            model,
            &[("port", &name), ("PORT", &name.to_ascii_uppercase()), ("array", &array), ("place", &place)],
        )
    };
    let values = [
        ("arena_bytes", model.arena_bytes().to_string()),
        ("region_sizes", region_sizes),
        ("weight_bytes", model.weight_bytes().to_string()),
        ("flash_bytes", model.flash_bytes().to_string()),
        ("kernels", model.kernels().to_string()),
        ("ports", joined(inputs(model).chain(outputs(model)), "", port_constants)),
        ("arenas", arenas.len().to_string()),
        ("generics", joined(&arenas, ", ", |arena| format!("const {}: usize", generic(&arena.name)))),
        (
            "arena_parameters",
            joined(&arenas, ", ", |arena| format!("{}: &'a mut Arena<{}>", arena.name, generic(&arena.name))),
        ),
        (
            "lent_arenas",
            joined(&arenas, ", ", |arena| format!("Lent::arena::<{}, _>({})", arena.size, arena.name)),
        ),
        ("byte_parameters", joined(&arenas, ", ", |arena| format!("{}: &'a mut [u8]", arena.name))),
        (
            "lent_bytes",
            joined(&arenas, ", ", |arena| format!("Lent::bytes({}, {})?", arena.name, arena.size)),
        ),
        ("inputs", joined(inputs(model), "", |port| accessor(include_str!("templates/input.rs.in"), port))),
        (
            "outputs",
            joined(outputs(model), "", |port| accessor(include_str!("templates/output.rs.in"), port)),
        ),
        ("tables", tables(model)),
    ];
    fill(
        include_str!("templates/model.rs.in"),
        model,
        &values.each_ref().map(|(key, value)| (*key, value.as_str())),
    )
}

fn port_constants((name, port): (String, &Port)) -> String {
    let (constant, shape) = (name.to_ascii_uppercase(), port.ty.shape());
    let mut text = format!("\n/// What the model's file says of `{name}`.\n#[allow(dead_code)]\n");
    text += &format!(
        "pub const {constant}: Port = Port {{ name: {}, shape: &{shape:?} }};\n",
        quoted(&port.name)
    );
    if let Some(affine) = port.quantization {
        text += &format!(
            "/// What its levels stand for.\n#[allow(dead_code)]\npub const {constant}_QUANTIZATION: Quantization =\n"
        );
        text += &format!(
            "    Quantization {{ scale: {:?}, zero_point: {} }};\n",
            affine.scale, affine.zero_point
        );
    }
    text
}

fn tables(model: &ChipModel) -> String {
    let Tables { rows, layers, calls, launches, .. } = &model.tables;
    let lines = |entries: Vec<String>, each| {
        joined(entries.chunks(each), "", |line| format!("        {},\n", line.join(", ")))
    };
    let row_tables = joined(rows.iter().enumerate(), "", |(number, places)| {
        let entries =
            lines(places.iter().map(|place| format!("Place({place:#x})")).collect(), ENTRIES_PER_LINE);
        format!("    static ROWS_{number}: [Place; {}] = [\n{entries}    ];\n", places.len())
    });
    let call_entries = calls.iter().map(|call| {
        let (layer, first, rows, output, scratch) = (call.layer, call.first, call.rows, call.output.0, call.scratch.0);
        format!("Call {{ layer: {layer}, first: {first}, rows: {rows}, output: Place({output:#x}), scratch: Place({scratch:#x}) }}")
    });
    let names = (0..rows.len())
        .map(|number| format!("ROWS_{number}"))
        .chain((0..layers.len()).map(|number| format!("LAYER_{number}")));
    let values = [
        ("digest", format!("{:#x}", anabranch_micro::SOURCE_DIGEST)),
        ("weights_file", quoted(&weights_file(model))),
        ("rows", row_tables),
        ("layers", joined(layers.iter().enumerate(), "", layer)),
        ("layer_count", layers.len().to_string()),
        (
            "layer_list",
            lines((0..layers.len()).map(|number| format!("&LAYER_{number}")).collect(), ENTRIES_PER_LINE),
        ),
        ("calls", lines(call_entries.collect(), 1)),
        (
            "commands",
            lines(launches.iter().map(|call| format!("launch({call})")).collect(), ENTRIES_PER_LINE),
        ),
        ("sizes", joined(names, "", |name| format!("        bytes += size_of_val(&{name});\n"))),
    ];
    fill(
        include_str!("templates/tables.rs.in"),
        model,
        &values.each_ref().map(|(key, value)| (*key, value.as_str())),
    )
}

fn layer((number, Layer { name, kernel, parameters, packed, inputs }): (usize, &Layer)) -> String {
    let kind = parameters.split(' ').next().unwrap_or_default();
    let inputs = joined(0..2, ", ", |input| {
        inputs.get(input).map_or("&[]".to_owned(), |rows| format!("&ROWS_{rows}"))
    });
    format!(
        "\n    // {}\n    static LAYER_{number}: Layer<{kind}> = Layer {{\n        kernel: anabranch_micro::{kernel},\n        \
         parameters: {parameters},\n        packed: Place({:#x}),\n        inputs: [{inputs}],\n    }};\n",
        quoted(name),
        packed.0
    )
}
