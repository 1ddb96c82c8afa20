//! `anabranch pack`

use anabranch::BufferList;
use bytesize::ByteSize;

use crate::report::{ANSWER_IS_NO, Failure, Report, counted, progress_bar};
use crate::{args, paths};

/// Whoever states a capacity needs it met, and will wait longer for that.
const CAPACITY_EFFORT: f64 = 10.0;

pub fn pack(arguments: &args::Pack) -> Result<Report, Failure> {
    paths::check_output(arguments.output.as_deref(), "a packed list is", "csv")?;
    paths::check_distinct(arguments.output.as_deref(), &[&arguments.buffers])?;
    let list = BufferList::load(&arguments.buffers)?;
    let factor = arguments.effort.unwrap_or(if arguments.capacity.is_some() { CAPACITY_EFFORT } else { 1.0 });
    let effort = (BufferList::DEFAULT_EFFORT as f64 * factor) as u64;

    let bar = progress_bar(effort, "{wide_bar} {msg}; at most {eta} left");
    let packed = list.pack(arguments.capacity, effort, |spent, best| {
        bar.set_message(format!(
            "{} bytes so far, and at least {} are needed",
            best.arena_bytes, best.lower_bound_bytes
        ));
        bar.set_position(spent);
    })?;
    drop(bar);

    let mut report = Report::default();
    let packing = packed.packing();
    let (arena, bound) = (packing.arena_bytes, packing.lower_bound_bytes);
    let verdict = match packing.is_optimal() {
        true => "proved optimal".to_owned(),
        false => format!("{} over the lower bound of {bound}", counted((arena - bound) as usize, "byte")),
    };
    report.line("packed", counted(packed.offsets().len(), "buffer"));
    report.line("arena", format_args!("{arena} bytes ({}), {verdict}", ByteSize(arena)));
    if let Some(capacity) = arguments.capacity {
        let answer = match (arena <= capacity, bound <= capacity) {
            (true, _) => "yes",
            (_, true) => "no such packing was found; a higher --effort may find one",
            _ => "no, and no packing can",
        };
        report.line("fits", answer);
        report.field("fits", arena <= capacity);
        report.status = if arena <= capacity { 0 } else { ANSWER_IS_NO };
    }
    if let Some(path) = &arguments.output {
        packed.save(path)?;
        report.line("wrote", path.display());
    }
    report.field("buffers", packed.offsets().len());
    report.field("arena_bytes", arena);
    report.field("lower_bound_bytes", bound);
    report.field("optimal", packing.is_optimal());
    Ok(report)
}
