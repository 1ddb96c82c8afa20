//! Adds the kernels that feed a sunk loop and collect its outputs.

use anabranch_core::{Access, KernelRole};

use crate::error::{Result, ensure};
use crate::lower::{BufferSource, KernelOp, LoweredKernel, Port, copy_cost};
use crate::plan::Label;
use crate::targets::Lowered;
use crate::tensor::{DType, TensorType};

/// The cost of using a container, beyond the copy.
const CONTAINER_COST: u64 = 100;

/// What a sink's kernels use. Each executable appends their closures to the program's: one for each collector, in
/// order, and then one for the fetch.
pub(crate) struct SinkPorts {
    pub collected: Vec<Vec<Port>>,
    pub fed: Vec<Port>,
}

impl SinkPorts {
    /// `collectors` has each one's name and the outputs that it reads. `feed` has the inputs that a fetch writes, if
    /// there is to be one. That first reads the output `until` of the step before, if one is named.
    pub fn attach(
        program: &mut Lowered,
        collectors: &[(String, &[String])],
        feed: Option<&[String]>,
        until: Option<&str>,
    ) -> Result<Self> {
        let mut ports = Self { collected: Vec::new(), fed: Vec::new() };
        let first_closure = program.closures.len();
        let kernel = |number: usize, name: &str, ports: &[Port], access: fn(_, _) -> Access| {
            let cost = CONTAINER_COST + copy_cost(ports.iter().map(|port| port.ty.bytes()).sum());
            let accesses = ports.iter().map(|port| access(port.buffer, port.region())).collect();
            LoweredKernel::new(KernelOp::Closure(first_closure + number), Label::from(name), cost, accesses)
        };
        for (number, (name, outputs)) in collectors.iter().enumerate() {
            let outputs =
                outputs.iter().map(|name| program.output(name).cloned()).collect::<Result<Vec<_>>>()?;
            program.kernels.push(kernel(number, name, &outputs, Access::read));
            ports.collected.push(outputs);
        }
        if let Some(inputs) = feed {
            for name in inputs {
                ports.fed.push(program.take_input(name, BufferSource::Arena)?);
            }
            let name = if inputs.is_empty() { "stop" } else { "fetch" };
            let mut fetch = kernel(collectors.len(), name, &ports.fed, Access::write);
            if let Some(until) = until {
                let flag = program.output(until)?;
                check_flag(until, &flag.ty)?;
                fetch.accesses.insert(0, Access::read(flag.buffer, flag.region()));
            }
            program.kernels.insert(0, LoweredKernel { role: KernelRole::Fetch, ..fetch });
        }
        Ok(ports)
    }
}

/// Fails unless an output of this type can stop a loop.
pub(crate) fn check_flag(name: &str, ty: &TensorType) -> Result<()> {
    ensure!(
        (ty.dtype(), ty.elements()) == (DType::Bool, 1),
        "{name:?} stops the loop, but is {ty}, not one bool"
    );
    Ok(())
}
