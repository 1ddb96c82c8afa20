//! From a plan to JSON.

use std::io::Write;
use std::path::Path;

use anabranch_core::{Access, Action, BufferKind, KernelId, Region, StreamId, StreamSet};

use super::{KINDS, VERSION, schema};
use crate::error::Result;
use crate::files;
use crate::plan::Plan;

impl Plan {
    /// The plan and its graph as JSON.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(&self.file()).expect("the schema has only strings, numbers and lists")
    }

    /// Writes the plan as a JSON file, whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        files::write(path.as_ref(), |file| writeln!(file, "{}", self.to_json()))
    }

    fn file(&self) -> schema::File {
        let (graph, plan) = (self.verified().graph(), self.verified().plan());
        let (buffer_names, kernel_names) =
            (&self.graph().buffer_names.names, &self.graph().kernel_names.names);
        let buffers =
            graph.buffers().iter().zip(buffer_names).zip(plan.offsets()).map(|((buffer, name), &offset)| {
                schema::Buffer {
                    name: name.clone(),
                    bytes: buffer.bytes(),
                    kind: KINDS[1..]
                        .iter()
                        .find(|(_, kind)| *kind == buffer.kind())
                        .map(|&(name, _)| name.to_owned()),
                    offset: (buffer.kind() == BufferKind::Feature).then_some(offset),
                }
            });
        let access = |access: &Access| {
            let (buffer, region) = (buffer_names[access.buffer().index()].clone(), access.region());
            if region == Region::new(0, graph.buffers()[access.buffer().index()].bytes()) {
                return schema::Access::Whole(buffer);
            }
            let (stride, count) = (region.count() > 1).then(|| (region.stride(), region.count())).unzip();
            schema::Access::Part(schema::Range {
                buffer,
                start: region.start(),
                bytes: region.bytes(),
                stride,
                count,
            })
        };
        let kernels = graph.kernels().iter().zip(kernel_names).zip((0..).map(KernelId::new)).map(
            |((kernel, name), id)| {
                let list = |is_write| {
                    graph
                        .accesses(id)
                        .iter()
                        .filter(|access| access.is_write() == is_write)
                        .map(access)
                        .collect()
                };
                let pins = (kernel.streams() != StreamSet::ALL)
                    .then(|| kernel.streams().iter().map(|stream| stream.index() as u32).collect());
                schema::Kernel {
                    name: name.clone(),
                    reads: list(false),
                    writes: list(true),
                    cost: Some(kernel.cost()),
                    streams: pins,
                }
            },
        );
        let command = |action| match action {
            Action::Launch(kernel) => schema::Command::Launch(kernel_names[kernel.index()].clone()),
            Action::Record(event) => schema::Command::Record(event.index() as u32),
            Action::Wait(event) => schema::Command::Wait(event.index() as u32),
            _ => unreachable!("the planner and the reader make no other command"),
        };
        let streams = (0..plan.streams() as u32)
            .map(|stream| plan.actions(StreamId::new(stream)).map(command).collect());
        schema::File {
            version: Some(VERSION),
            alignment: Some(graph.alignment()),
            wait_cost: Some(graph.wait_cost()),
            arena_bytes: Some(plan.arena_bytes()),
            buffers: buffers.collect(),
            kernels: kernels.collect(),
            streams: Some(streams.collect()),
        }
    }
}
