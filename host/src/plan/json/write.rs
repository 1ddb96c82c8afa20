//! From a plan to JSON.

use anabranch_core::{Access, Action, BufferId, BufferKind, KernelId, Region, StreamId, StreamSet};

use super::schema::{self, Whole};
use super::{KINDS, ROLES, VERSION, regions};
use crate::plan::Plan;

/// The name of `choice`, unless it is the default.
fn name_of<T: PartialEq>(choices: &[(&str, T)], choice: T) -> Option<String> {
    choices[1..].iter().find(|(_, other)| *other == choice).map(|&(name, _)| name.to_owned())
}

impl Plan {
    /// The plan and its graph as JSON.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(&self.file()).expect("the schema has only strings, numbers and lists")
    }

    fn file(&self) -> schema::File {
        let (graph, plan) = (self.verified().graph(), self.verified().plan());
        let commands = |stream| plan.actions(stream).map(|action| self.command(action)).collect();
        let names = |group: &Vec<BufferId>| group.iter().map(|&id| self.buffer(id).name).collect();
        let has_regions = self.partition().is_some();
        schema::File {
            version: Some(Whole(if plan.is_pipelined() || has_regions { VERSION } else { 1 })),
            alignment: Some(Whole(graph.alignment())),
            wait_cost: Some(Whole(graph.wait_cost())),
            steps_in_flight: plan.is_pipelined().then(|| Whole(plan.steps_in_flight().into())),
            arena_bytes: (!has_regions).then(|| Whole(plan.arena_bytes())),
            regions: regions::write(self),
            buffers: (0..graph.buffers().len() as u32).map(|id| self.buffer(BufferId::new(id))).collect(),
            adjacent: self.graph().adjacent.iter().map(names).collect(),
            kernels: (0..graph.kernels().len() as u32).map(|id| self.kernel(KernelId::new(id))).collect(),
            streams: Some((0..plan.streams() as u32).map(StreamId::new).map(commands).collect()),
        }
    }

    fn buffer(&self, id: BufferId) -> schema::Buffer {
        let buffer = self.verified().graph().buffers()[id.index()];
        let offset = Whole(self.verified().plan().offsets()[id.index()]);
        let copies = self.verified().plan().copies(id);
        let mut entry = schema::Buffer {
            name: self.graph().buffer_names()[id.index()].clone(),
            bytes: Whole(buffer.bytes()),
            kind: name_of(&KINDS, buffer.kind()),
            regions: None,
            region: None,
            offset: (buffer.kind() == BufferKind::Feature).then_some(offset),
            copies: (copies != 1).then(|| Whole(copies.into())),
        };
        regions::write_place(self, id, &mut entry);
        entry
    }

    fn kernel(&self, id: KernelId) -> schema::Kernel {
        let graph = self.verified().graph();
        let kernel = graph.kernels()[id.index()];
        let list = |is_write| {
            let accesses = graph.accesses(id).iter().filter(|access| access.is_write() == is_write);
            accesses.map(|access| self.access(access)).collect()
        };
        let pins = kernel.streams().iter().map(|stream| Whole(stream.index() as u64));
        schema::Kernel {
            name: self.graph().kernel_names()[id.index()].clone(),
            reads: list(false),
            writes: list(true),
            cost: Some(Whole(kernel.cost())),
            streams: (kernel.streams() != StreamSet::ALL).then(|| pins.collect()),
            role: name_of(&ROLES, kernel.role()),
        }
    }

    fn access(&self, access: &Access) -> schema::Access {
        let name = self.graph().buffer_names()[access.buffer().index()].clone();
        let size = self.verified().graph().buffers()[access.buffer().index()].bytes();
        let region = access.region();
        if region == Region::new(0, size) {
            return schema::Access::All(name);
        }
        let (start, bytes) = (Whole(region.start()), Whole(region.bytes()));
        let repeat = (region.count() > 1).then(|| (Whole(region.stride()), Whole(region.count())));
        let (stride, count) = repeat.unzip();
        schema::Access::Part(schema::Range { buffer: name, start, bytes, stride, count })
    }

    fn command(&self, action: Action) -> schema::Command {
        match action {
            Action::Launch(id) => schema::Command::Launch(self.graph().kernel_names()[id.index()].clone()),
            Action::Record(event) => schema::Command::Record(Whole(event.index() as u64)),
            Action::Wait(event) => schema::Command::Wait(Whole(event.index() as u64)),
            Action::WaitCarried(event) => schema::Command::WaitCarried(Whole(event.index() as u64)),
            Action::Switch => schema::Command::Switch,
            Action::EndOfSequence => schema::Command::EndOfSequence,
            Action::Increment => schema::Command::Increment,
            Action::Activate => schema::Command::Activate,
            Action::Trace(point) => schema::Command::Trace(point),
            Action::Stage(stage) => schema::Command::Stage(Whole(stage.into())),
            Action::WaitBack { event, passes } => schema::Command::WaitBack(schema::WaitBack {
                event: Whole(event.index() as u64),
                passes: Whole(passes.into()),
            }),
            Action::Repeat(in_flight) => schema::Command::Repeat(Whole(in_flight.into())),
            _ => unreachable!("the planner and the reader make no other command"),
        }
    }
}
