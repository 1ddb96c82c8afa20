//! What must hold of any graph or plan that is accepted.

use std::convert::Infallible;
use std::task::Poll;

use anabranch::anabranch_core::{BufferId, Driver, Flag, KernelId, PipelinedExecutor, StreamId};
use anabranch::{ErrorKind, KernelGraph, Plan};

struct Launches(Vec<u32>);

impl Driver for Launches {
    type Error = Infallible;

    fn launch(&mut self, _: StreamId, kernel: KernelId) -> Result<(), Infallible> {
        self.0[kernel.index()] += 1;
        Ok(())
    }
}

/// It runs to its end, can be drawn, and is read back from either form.
pub fn check(plan: &Plan) {
    let steps = if plan.is_loop() { 3 } else { 1 };
    // A file may number its events sparsely.
    if plan.events() <= 1 << 16 {
        let mut flags: Vec<_> = (0..plan.events()).map(|_| Flag::new()).collect();
        let (mut executor, mut launches) = (
            PipelinedExecutor::<64>::sized(plan.verified(), &mut flags).unwrap(),
            Launches(vec![0; plan.kernels()]),
        );
        executor.set_steps(steps);
        assert_eq!(executor.poll(&mut launches), Poll::Ready(Ok(())));
        assert!(launches.0.iter().all(|&count| count == steps));
    }
    check_regions(plan);
    let json = plan.to_json();
    assert_eq!(Plan::from_json(&json).unwrap().to_json(), json);
    let binary = plan.to_binary().unwrap();
    assert_eq!(Plan::from_binary(&binary).unwrap().to_binary().unwrap(), binary);
    let nameless = plan.to_binary_without_names().unwrap();
    assert_eq!(Plan::from_binary(&nameless).unwrap().to_binary().unwrap(), nameless);
    assert!(plan.to_svg().trim_end().ends_with("</svg>"));
}

/// Every buffer ends, with its copies, within its region's arena, and that within the capacity.
fn check_regions(plan: &Plan) {
    let (graph, regions) = (plan.verified().graph(), Vec::from_iter(plan.regions()));
    assert!(regions.iter().all(|region| region.arena_bytes <= region.capacity_bytes));
    for buffer in (0..graph.buffers().len() as u32).map(BufferId::new) {
        if let Some((region, offset)) = plan.location(buffer) {
            let bytes = graph.ring_bytes(buffer, plan.verified().plan().copies(buffer));
            assert!(offset + bytes <= regions[region.index()].arena_bytes);
        }
    }
}

/// The planner's work passes the verifier, unless the graph itself reads what nothing wrote.
pub fn check_planning(graph: &KernelGraph, streams: usize) {
    let plan = match graph.clone().plan(streams) {
        Ok(plan) => plan,
        Err(error) => {
            let is_the_graphs = error.faults().iter().all(|fault| fault.contains("no earlier kernel"));
            return assert!(error.kind() != ErrorKind::UnsafePlan || is_the_graphs, "{error}");
        }
    };
    check(&plan);
    let limit = plan.arena_bytes().saturating_sub(1);
    match graph.clone().plan_within(streams, limit) {
        Ok(smaller) => assert!(smaller.arena_bytes() <= limit),
        Err(error) => assert_ne!(error.kind(), ErrorKind::UnsafePlan, "{error}"),
    }
}
