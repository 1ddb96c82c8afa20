//! From JSON to a graph or a plan.

use std::collections::HashMap;

use anabranch_core::{
    Access, Action, Buffer, BufferId, BufferKind, Command, EventId, Graph, KernelId, Partition, Region,
    StreamId, StreamSet,
};

use super::schema::{self, Whole};
use super::{KINDS, ROLES, VERSION, regions};
use crate::error::{Context, Result, ensure, invalid, unsupported};
use crate::limits;
use crate::plan::{KernelGraph, Plan, Tables};

/// What a command can hold.
const MOST_PASSES: u64 = 127;

impl KernelGraph {
    /// Reads a kernel graph from JSON.
    pub fn from_json(json: &str) -> Result<Self> {
        graph(&parse(json)?)
    }
}

impl Plan {
    /// Reads a plan from JSON, and verifies it but for [its reads](KernelGraph::check_reads).
    pub fn from_json(json: &str) -> Result<Self> {
        let file = parse(json)?;
        let graph = graph(&file)?;
        let streams = file
            .streams
            .as_ref()
            .ok_or_else(|| invalid!("\"streams\" is missing, so this is a kernel graph and not a plan"))?;
        let partition = regions::read_partition(&graph, &file)?;
        let arena_bytes = (partition.as_ref().map(Partition::total_bytes))
            .or(file.arena_bytes.map(|bytes| bytes.0))
            .ok_or_else(|| invalid!("\"arena_bytes\" is missing"))?;
        let mut offsets: Box<[_]> = file.buffers.iter().map(offset).collect::<Result<_>>()?;
        let rotates = file.buffers.iter().any(|buffer| buffer.copies.is_some_and(|copies| copies.0 != 1));
        let copies = file.buffers.iter().filter(|_| rotates).map(copies).collect::<Result<_>>()?;
        regions::join_offsets(&graph, &file, partition.as_ref(), &mut offsets)?;
        let kernels = numbers("kernels", file.kernels.iter().map(|kernel| &kernel.name))?;
        let (mut commands, mut stream_ends) = (Vec::new(), Vec::new());
        for (number, stream) in streams.iter().enumerate() {
            for command in stream.iter() {
                commands.push(Command::new(action(command, number, &kernels)?));
            }
            stream_ends.push(commands.len() as u32);
        }
        let (commands, stream_ends) = (commands.into(), stream_ends.into());
        let tables = Tables { commands, stream_ends, offsets, copies, arena_bytes, partition: None };
        let plan = Self::from_tables(graph, tables.with_partition(partition))?;
        let in_flight = plan.verified().plan().steps_in_flight();
        if let Some(allowed) = plan.graph().steps_in_flight() {
            ensure!(
                in_flight <= allowed,
                "the plan repeats with {in_flight} steps in flight, and \"steps_in_flight\" is {allowed}"
            );
        }
        Ok(plan)
    }
}

fn action(command: &schema::Command, stream: usize, kernels: &Numbers<'_>) -> Result<Action> {
    Ok(match *command {
        schema::Command::Launch(ref name) => {
            let unknown = || invalid!("stream {stream} launches {name:?}, which is not among the kernels");
            Action::Launch(KernelId::new(*kernels.get(name.as_str()).ok_or_else(unknown)?))
        }
        schema::Command::Record(event) => Action::Record(EventId::new(event.id())),
        schema::Command::Wait(event) => Action::Wait(EventId::new(event.id())),
        schema::Command::WaitCarried(event) => Action::WaitCarried(EventId::new(event.id())),
        schema::Command::Switch => Action::Switch,
        schema::Command::EndOfSequence => Action::EndOfSequence,
        schema::Command::Increment => Action::Increment,
        schema::Command::Activate => Action::Activate,
        schema::Command::Trace(point) => Action::Trace(point),
        schema::Command::Stage(stage) => Action::Stage(stage.id()),
        schema::Command::WaitBack(schema::WaitBack { event, passes: Whole(passes) }) => {
            ensure!(
                passes <= MOST_PASSES,
                "stream {stream} waits {passes} passes back, and the limit is {MOST_PASSES}"
            );
            Action::WaitBack { event: EventId::new(event.id()), passes: passes as u8 }
        }
        schema::Command::Repeat(in_flight) => Action::Repeat(in_flight.id()),
    })
}

fn parse(json: &str) -> Result<schema::File> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: Whole,
    }
    limits::PLAN.check(json.len() as u64)?;
    // A later version may have fields that we would only call unknown.
    if let Ok(Versioned { version: Whole(version) }) = serde_json::from_str(json)
        && !(1..=VERSION).contains(&version)
    {
        return Err(unsupported!(
            "the file is of version {version}, and this release reads versions 1 to {VERSION}"
        ));
    }
    serde_json::from_str(json).map_err(|cause| invalid!("not a valid kernel graph or plan: {cause}"))
}

/// The choice that `name` is, in any letter case; the first if there is no name.
fn choose<T: Copy>(choices: &[(&str, T)], name: Option<&str>) -> Option<T> {
    let name = name.map_or(choices[0].0, str::trim);
    choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(name)).map(|&(_, meaning)| meaning)
}

fn kind(buffer: &schema::Buffer) -> Result<BufferKind> {
    choose(&KINDS, buffer.kind.as_deref()).ok_or_else(|| {
        let (name, kinds) = (buffer.kind.as_deref().unwrap_or_default(), KINDS.map(|(kind, _)| kind));
        invalid!("buffer {:?} is of kind {name:?}; the kinds are {kinds:?}", buffer.name)
    })
}

fn offset(buffer: &schema::Buffer) -> Result<u64> {
    let name = &buffer.name;
    match (kind(buffer)?, buffer.offset) {
        (BufferKind::Feature, Some(Whole(offset))) => Ok(offset),
        (BufferKind::Feature, None) => Err(invalid!("the feature buffer {name:?} has no offset")),
        (_, Some(_)) => {
            Err(invalid!("buffer {name:?} has an offset, but only feature buffers are in the arena"))
        }
        (_, None) => Ok(0),
    }
}

fn copies(buffer: &schema::Buffer) -> Result<u8> {
    let (name, limit) = (&buffer.name, anabranch_core::Plan::IN_FLIGHT_LIMIT);
    let Whole(copies) = buffer.copies.unwrap_or(Whole(1));
    ensure!(
        (1..=limit.into()).contains(&copies),
        "buffer {name:?} can have from 1 to {limit} copies, not {copies}"
    );
    Ok(copies as u8)
}

/// The number of each buffer, or of each kernel, by its name.
type Numbers<'a> = HashMap<&'a str, u32>;

fn numbers<'a>(plural: &str, names: impl Iterator<Item = &'a String>) -> Result<Numbers<'a>> {
    let mut numbers = Numbers::new();
    for (name, number) in names.zip(0..) {
        ensure!(numbers.insert(name, number).is_none(), "two {plural} are named {name:?}");
    }
    Ok(numbers)
}

fn graph(file: &schema::File) -> Result<KernelGraph> {
    let buffers = numbers("buffers", file.buffers.iter().map(|buffer| &buffer.name))?;
    numbers("kernels", file.kernels.iter().map(|kernel| &kernel.name))?;
    let Whole(alignment) = file.alignment.unwrap_or(Whole(Graph::DEFAULT_ALIGNMENT));
    let mut graph = KernelGraph::handwritten(alignment, file.wait_cost.unwrap_or_default().0);
    for buffer in file.buffers.iter() {
        graph.add_buffer(&buffer.name, Buffer::new(kind(buffer)?, buffer.bytes.0));
    }
    regions::read(&mut graph, file)?;
    for kernel in file.kernels.iter() {
        add_kernel(&mut graph, file, &buffers, kernel).context(|| format!("kernel {:?}", kernel.name))?;
    }
    let find = |name: &String| find_buffer(&buffers, name).context(|| "\"adjacent\"");
    graph.adjacent =
        file.adjacent.iter().map(|group| group.iter().map(find).collect()).collect::<Result<_>>()?;
    graph.core()?;
    match file.steps_in_flight {
        Some(steps) => graph.with_steps_in_flight(steps.id()).context(|| "\"steps_in_flight\""),
        None => Ok(graph),
    }
}

fn find_buffer(buffers: &Numbers<'_>, name: &str) -> Result<BufferId> {
    buffers.get(name).copied().map(BufferId::new).ok_or_else(|| invalid!("there is no buffer {name:?}"))
}

/// The buffer and the bytes that `access` means.
fn locate(file: &schema::File, buffers: &Numbers<'_>, access: &schema::Access) -> Result<(BufferId, Region)> {
    let (schema::Access::All(name) | schema::Access::Part(schema::Range { buffer: name, .. })) = access;
    let buffer = find_buffer(buffers, name)?;
    let region = match access {
        schema::Access::All(_) => Region::new(0, file.buffers[buffer.index()].bytes.0),
        schema::Access::Part(range) => match (range.stride, range.count) {
            (None, None) => Region::new(range.start.0, range.bytes.0),
            (Some(stride), Some(count)) => Region::strided(range.start.0, range.bytes.0, stride.0, count.0),
            _ => return Err(invalid!("a range needs both stride and count, or neither")),
        },
    };
    Ok((buffer, region))
}

fn add_kernel(
    graph: &mut KernelGraph,
    file: &schema::File,
    buffers: &Numbers<'_>,
    kernel: &schema::Kernel,
) -> Result<()> {
    let mut accesses = Vec::new();
    for (list, declare) in [(&kernel.reads, Access::read as fn(_, _) -> _), (&kernel.writes, Access::write)] {
        for access in list.iter() {
            let (buffer, region) = locate(file, buffers, access)?;
            accesses.push(declare(buffer, region));
        }
    }
    let mut streams = if kernel.streams.is_some() { StreamSet::NONE } else { StreamSet::ALL };
    for stream in kernel.streams.as_deref().into_iter().flatten().map(|&number| StreamId::new(number.id())) {
        ensure!(
            stream.index() < StreamSet::LIMIT,
            "{stream} is past the limit of {} streams",
            StreamSet::LIMIT
        );
        streams = streams.with(stream);
    }
    graph.add_kernel(&kernel.name, kernel.cost.map_or(1, |cost| cost.0), streams, accesses);
    let role = choose(&ROLES, kernel.role.as_deref());
    graph.set_last_role(role.ok_or_else(|| invalid!("the roles are {:?}", ROLES.map(|(role, _)| role)))?);
    Ok(())
}
