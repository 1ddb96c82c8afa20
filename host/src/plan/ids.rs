//! A plan's ids and sizes as source code, so that firmware can bind its functions by name.

use std::collections::HashMap;

use anabranch_core::{BufferId, ExtendedPlanFile, Graph, KernelId, KernelRole, Verifier};

use super::binary::refusal;
use super::{Plan, accessors};
use crate::error::Result;

const NOTICE: &str = "// The ids and sizes of a plan. Written by `anabranch plan`; do not edit.\n";

/// A buffer's, kernel's or region's number, and what to call it.
pub(super) struct Id {
    pub identifier: String,
    pub number: usize,
    /// Starts with the user's name, quoted and in printable ASCII, so that it cannot leave a comment.
    pub comment: String,
}

/// Every macro starts with the file's `stem`, so that a program can have several plans.
pub(super) fn c_header(plan: &Plan, binary: &[u8], stem: &str) -> Result<String> {
    let checksum = ExtendedPlanFile::new(binary).map_err(refusal)?.checksum();
    let prefix = match capitals(stem) {
        stem if stem.starts_with(char::is_alphabetic) => stem,
        stem => capitals(&format!("plan {stem}")),
    };
    let mut text = format!("{NOTICE}\n#ifndef {prefix}_PLAN_IDS\n#define {prefix}_PLAN_IDS\n\n");
    text += &format!("#define {prefix}_CHECKSUM {checksum:#010x}u\n");
    text.extend(sizes(plan).iter().map(|(name, size)| format!("#define {prefix}_{name} {size}u\n")));
    for (ids, _) in all_ids(plan) {
        text.push('\n');
        for Id { identifier, number, comment } in ids {
            text += &format!("#define {prefix}_{identifier} {number}u // {comment}\n");
        }
    }
    text += "\n// Loads the .plan file that these ids were made for; any other is ANB_WRONG_PLAN.\n";
    text += &format!("#define {prefix}_PLAN_LOAD(file, bytes, memory, plan) \\\n");
    let load = if is_extended(plan) { "anb_plan_load_extended_matching" } else { "anb_plan_load_matching" };
    text += &format!("    {load}(file, bytes, {prefix}_CHECKSUM, memory, plan)\n");
    Ok(text + "\n#endif\n")
}

pub(super) fn rust_module(plan: &Plan, binary: &[u8]) -> Result<String> {
    let file = ExtendedPlanFile::new(binary).map_err(refusal)?;
    let mut text = format!("{NOTICE}\npub const CHECKSUM: u32 = {:#010x};\n", file.checksum());
    let storage_bytes = file.storage_bytes() as u64;
    let rust_only = [
        ("STORAGE_BYTES", storage_bytes),
        ("ACCESSES", file.graph().all_accesses().len() as u64),
        ("RUN_BYTES", storage_bytes.saturating_add(accessors::working_bytes(plan))),
    ];
    let sizes = sizes(plan).into_iter().chain(rust_only.map(|(name, size)| (name.to_owned(), size)));
    text.extend(sizes.map(|(name, size)| format!("pub const {name}: usize = {size};\n")));
    for (ids, ty) in all_ids(plan) {
        text.push('\n');
        for Id { identifier, number, comment } in ids {
            text += &format!("pub const {identifier}: {ty} = {ty}::new({number}); // {comment}\n");
        }
    }
    Ok(text + &rust_loader(plan) + &accessors::rust_module(plan))
}

fn rust_loader(plan: &Plan) -> String {
    let file =
        if is_extended(plan) { "anabranch_core::ExtendedPlanFile" } else { "anabranch_core::PlanFile" };
    format!(
        "
/// Reads the `.plan` file that these ids were made for, and refuses any other.
#[allow(dead_code)]
pub fn plan_file(bytes: &[u8]) -> ::core::result::Result<{file}<'_>, anabranch_core::PlanFileError> {{
    {file}::matching(bytes, CHECKSUM)
}}
"
    )
}

/// Whether its `.plan` file needs the larger reader.
fn is_extended(plan: &Plan) -> bool {
    plan.verified().plan().is_pipelined() || plan.mapped().is_some()
}

/// The buffers, the kernels and any regions, each with the type of their ids in Rust.
fn all_ids(plan: &Plan) -> Vec<(Vec<Id>, &'static str)> {
    let graph = plan.graph();
    let mut all = vec![
        (buffer_ids(plan), "anabranch_core::BufferId"),
        (ids("KERNEL", graph.kernel_names()), "anabranch_core::KernelId"),
    ];
    if !graph.regions.is_empty() {
        all.push((ids("REGION", &graph.regions.names), "anabranch_core::MemoryId"));
    }
    all
}

fn sizes(plan: &Plan) -> Vec<(String, u64)> {
    let graph = plan.verified().graph();
    let verifier = Verifier::new(graph, plan.verified().plan());
    let is_pipelined = plan.verified().plan().is_pipelined();
    let scratch_bytes =
        if is_pipelined { verifier.pipelined_scratch_bytes() } else { verifier.scratch_bytes() };
    let mut sizes = vec![
        ("BUFFERS", graph.buffers().len() as u64),
        ("KERNELS", plan.kernels() as u64),
        ("STREAMS", plan.streams() as u64),
        ("EVENTS", plan.events() as u64),
        ("ALIGNMENT", graph.alignment()),
        ("ARENA_BYTES", plan.arena_bytes()),
        ("SCRATCH_BYTES", scratch_bytes as u64),
    ];
    if is_pipelined {
        sizes.push(("STEPS_IN_FLIGHT", plan.verified().plan().steps_in_flight().into()));
    }
    if plan.mapped().is_some() {
        sizes.push(("REGIONS", plan.regions().len() as u64));
    }
    let arenas = ids("ARENA_BYTES", &plan.graph().regions.names).into_iter().zip(plan.regions());
    let arenas = arenas.map(|(id, region)| (id.identifier, region.arena_bytes));
    sizes.into_iter().map(|(name, size)| (name.to_owned(), size)).chain(arenas).collect()
}

/// The runs of ASCII letters and digits in `name`, in capitals and joined by underscores.
pub(super) fn capitals(name: &str) -> String {
    let words = name.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_ascii_uppercase()
}

/// Where identifiers come out alike, none stays plain, which could bind a function to the wrong one. Each gets its
/// position and a last underscore, which no plain identifier has. So does one of the words in `reserved`.
pub(super) fn distinct(plain: Vec<String>, reserved: &str) -> Vec<String> {
    let mut claims = HashMap::<_, usize>::new();
    for identifier in plain.iter().map(String::as_str).chain(reserved.split_whitespace()) {
        *claims.entry(identifier).or_default() += 1;
    }
    let identifier = |(number, plain): (usize, &String)| {
        if claims[plain.as_str()] == 1 { plain.clone() } else { format!("{plain}_{number}_") }
    };
    plain.iter().enumerate().map(identifier).collect()
}

pub(super) fn ids(noun: &str, names: &[String]) -> Vec<Id> {
    let plain = names.iter().map(|name| capitals(&format!("{noun} {name}"))).collect();
    let id = |(number, (name, identifier)): (usize, (&String, String))| Id {
        identifier,
        number,
        comment: format!("\"{}\"", name.escape_default()),
    };
    names.iter().zip(distinct(plain, noun)).enumerate().map(id).collect()
}

fn buffer_ids(plan: &Plan) -> Vec<Id> {
    let mut ids = ids("BUFFER", plan.graph().buffer_names());
    for (buffer, staging) in staged_buffers(plan.verified().graph()) {
        let warning = format!("; its fetch must write {} instead", ids[staging.index()].identifier);
        ids[buffer.index()].comment += &warning;
    }
    ids
}

/// Each buffer that a take fills, with the staging buffer that it copies.
pub(super) fn staged_buffers(graph: Graph<'_>) -> impl Iterator<Item = (BufferId, BufferId)> {
    let takes = graph.kernels().iter().zip(0..).filter(|(kernel, _)| kernel.role() == KernelRole::Take);
    takes.filter_map(move |(_, take)| match graph.accesses(KernelId::new(take)) {
        [staging, batch] => Some((batch.buffer(), staging.buffer())),
        _ => None,
    })
}
