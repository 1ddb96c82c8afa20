//! The part of a plan's Rust ids that gives each kernel's accesses names and types.
//!
//! The types are generic over [`anabranch_core::Lend`], so the ids compile without the crate that has the leases.

use std::collections::HashMap;

use anabranch_core::{Access, BufferId, BufferKind, KernelId, KernelRole, Verifier};

use super::Plan;
use super::ids::{Id, capitals, distinct, ids, staged_buffers};

/// Longer names are cut.
const IDENTIFIER_LIMIT: usize = 40;
/// A kernel with more accesses gets only its lease, which has them by number.
const FIELD_LIMIT: usize = 256;

const RESERVED_TYPES: &str = "Kernel L Self";
const RESERVED_FIELDS: &str = "access lease new abstract as async await become box break const continue crate do dyn \
    else enum extern false final fn for gen if impl in let loop macro match mod move mut override priv pub ref return \
    self static struct super trait true try type typeof unsafe unsized use virtual where while yield";

const GENERIC: &str = "<L: anabranch_core::Lend>";
const CONSTRUCTOR: &str = "lease: L) -> ::core::result::Result<Self, L::Error>";

/// A kernel that the user runs.
struct Typed {
    kernel: KernelId,
    name: String,
    id: Id,
}

/// How a kernel's type reaches one access.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    Field,
    /// It partly overlaps a write, so only one of the two can be out at a time.
    Method,
}

/// The module `kernels`. Takes have no type, since a run makes those copies itself.
pub(super) fn rust_module(plan: &Plan) -> String {
    let (graph, names) = (plan.verified().graph(), plan.graph().kernel_names());
    let types = distinct(names.iter().map(|name| type_name(name)).collect(), RESERVED_TYPES);
    let kernels: Vec<_> = (types.into_iter().zip(ids("KERNEL", names)))
        .filter(|(_, id)| graph.kernels()[id.number].role() != KernelRole::Take)
        .map(|(name, id)| Typed { kernel: KernelId::new(id.number as u32), name, id })
        .collect();
    let Some(dispatch) = enumeration(&kernels) else { return String::new() };

    // A fetch knows a staging buffer by the name that it declared.
    let declared: HashMap<_, _> = staged_buffers(graph).map(|(buffer, staging)| (staging, buffer)).collect();
    let buffer_names = plan.graph().buffer_names();
    let name_of = |buffer: BufferId| buffer_names[declared.get(&buffer).unwrap_or(&buffer).index()].as_str();

    let mut text = String::from(
        "\n/// Each kernel's accesses by name and type, from a lease of `anabranch_micro::lease`.\n",
    );
    text += "#[allow(dead_code, missing_debug_implementations, missing_docs, non_camel_case_types, unused_mut, clippy::all)]\n";
    text += &format!("pub mod kernels {{\n{dispatch}");
    text.extend(kernels.iter().map(|typed| structure(typed, graph.accesses(typed.kernel), name_of)));
    text + "}\n"
}

/// `None` if there are no kernels.
fn enumeration(kernels: &[Typed]) -> Option<String> {
    let (Typed { name: last, .. }, others) = kernels.split_last()?;
    let mut text = format!("    pub enum Kernel{GENERIC} {{\n");
    text.extend(kernels.iter().map(|Typed { name, .. }| format!("        {name}({name}<L>),\n")));
    text += &format!("    }}\n\n    impl{GENERIC} Kernel<L> {{\n        pub fn new({CONSTRUCTOR} {{\n");
    text += "            match lease.kernel().index() {\n";
    for Typed { name, id, .. } in others {
        text += &format!("                {} => {name}::new(lease).map(Self::{name}),\n", id.number);
    }
    text += &format!("                _ => {last}::new(lease).map(Self::{last}),\n");
    Some(text + "            }\n        }\n    }\n")
}

fn structure<'a>(typed: &Typed, accesses: &[Access], name_of: impl Fn(BufferId) -> &'a str) -> String {
    let reached = if accesses.len() <= FIELD_LIMIT { reaches(accesses) } else { Vec::new() };
    let plain = reached.iter().map(|&(number, _)| field_name(name_of(accesses[number].buffer())));
    let names = distinct(plain.collect(), RESERVED_FIELDS);

    let (mut fields, mut values, mut methods) = (String::new(), String::new(), String::new());
    for (&(number, reach), name) in reached.iter().zip(names) {
        let (ty, lend) = view(&accesses[number]);
        if reach == Reach::Field {
            fields += &format!("        pub {name}: {ty},\n");
            values += &format!("{name}: lease.{lend}({number})?, ");
        } else {
            methods +=
                &format!("\n        pub fn {name}(&mut self) -> ::core::result::Result<{ty}, L::Error> {{\n");
            methods += &format!("            self.lease.{lend}({number})\n        }}\n");
        }
    }
    let Typed { name, id: Id { identifier, comment, .. }, .. } = typed;
    format!(
        "
    pub struct {name}{GENERIC} {{ // {comment}
{fields}        pub lease: L,
    }}

    impl{GENERIC} {name}<L> {{
        pub fn new(mut {CONSTRUCTOR} {{
            lease.check_kernel(super::{identifier})?;
            Ok(Self {{ {values}lease }})
        }}
{methods}    }}
"
    )
}

/// The accesses that need a name, by number. One that lies within a write is reached through that.
fn reaches(accesses: &[Access]) -> Vec<(usize, Reach)> {
    let numbered = || accesses.iter().enumerate();
    let is_within = |(number, access): (usize, &Access), (other, write): (usize, &Access)| {
        let is_its_twin = access == write;
        write.is_write()
            && write.buffer() == access.buffer()
            && if is_its_twin { other < number } else { write.covers(access) }
    };
    let kept: Vec<_> =
        numbered().filter(|&access| !numbered().any(|write| is_within(access, write))).collect();
    let reach = |&(number, access): &(usize, &Access)| {
        let is_tangled = kept.iter().any(|&(at, other)| {
            at != number
                && other.buffer() == access.buffer()
                && (other.is_write() || access.is_write())
                && other.overlaps(access)
        });
        (number, if is_tangled { Reach::Method } else { Reach::Field })
    };
    kept.iter().map(reach).collect()
}

/// The type of an access's view, and the method that lends it.
fn view(access: &Access) -> (String, &'static str) {
    let region = access.region();
    match (region.count() > 1, access.is_write()) {
        (false, false) => (format!("L::Ref<{}>", region.bytes()), "lend"),
        (false, true) => (format!("L::Mut<{}>", region.bytes()), "lend_mut"),
        (true, false) => ("L::Rows".into(), "lend_rows"),
        (true, true) => ("L::RowsMut".into(), "lend_rows_mut"),
    }
}

/// The first words of `name`, in lower case and joined by underscores, after `noun` unless they start with a letter.
fn words(noun: &str, name: &str) -> String {
    let mut words = match capitals(name) {
        words if words.starts_with(char::is_alphabetic) => words,
        words => capitals(&format!("{noun} {words}")),
    };
    words.truncate(IDENTIFIER_LIMIT);
    words.trim_end_matches('_').to_ascii_lowercase()
}

fn field_name(name: &str) -> String {
    words("access", name)
}

/// In camel case, with an underscore left only between two numbers.
fn type_name(name: &str) -> String {
    let mut text = String::new();
    for word in words("kernel", name).split('_') {
        let is_digit = |letter: char| letter.is_ascii_digit();
        if text.ends_with(is_digit) && word.starts_with(is_digit) {
            text.push('_');
        }
        let (initial, rest) = word.split_at(1);
        text += &(initial.to_ascii_uppercase() + rest);
    }
    text
}

/// The bytes of a `Memory` after the plan's storage: the verifier's scratch, and then in its place the arena, inputs,
/// outputs and parameters, each aligned. Memory regions bring their own arenas.
pub(super) fn working_bytes(plan: &Plan) -> u64 {
    let graph = plan.verified().graph();
    let is_external = |kind| !matches!(kind, BufferKind::Feature | BufferKind::Constant);
    let external = graph.buffers().iter().filter(|buffer| is_external(buffer.kind()));
    let arena = plan.mapped().is_none().then(|| plan.arena_bytes());
    let parts = external.map(|buffer| buffer.bytes()).chain(arena);
    let padded = parts.map(|bytes| bytes.checked_next_multiple_of(graph.alignment()).unwrap_or(u64::MAX));
    let scratch = Verifier::new(graph, plan.verified().plan()).pipelined_scratch_bytes();
    padded.fold(graph.alignment() - 1, u64::saturating_add).max(scratch as u64)
}
