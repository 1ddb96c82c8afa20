//! Turns calls into kernels with their accesses and workspaces, and collects what had to be refused.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;

use anabranch_core::{Access, Region};

use super::call::{ALLOW_DOWN_PRECISION, KEEP_DTYPE};
use super::{ALIGNMENT, Call, Check, DataType, Kernel, Target, TensorDesc, Var};
use crate::error::{Error, ErrorKind, Result};
use crate::ir::{Constant, Program};
use crate::lower::{BufferSource, Builder, KernelOp, LoweredProgram};
use crate::targets::TargetKernel;
use crate::targets::lacks::Lacks;
use crate::tensor::{Element, Tensor};

/// Costs are rough guesses in nanoseconds, which only steer the choice of streams.
const LAUNCH_COST: u64 = 4_000;
const WAIT_COST: u64 = 2_000;
const BYTES_PER_NANOSECOND: u64 = 500;
const PRODUCTS_PER_NANOSECOND: u64 = 20_000;

pub(super) type AclBuilder<'a> = Builder<'a, TargetKernel, Var<'a>>;

/// Every [`Var`] refers to it, so what changes is in cells.
pub(super) struct Emitter<'a> {
    pub target: &'a Target,
    pub is_training: bool,
    pub builder: RefCell<AclBuilder<'a>>,
    /// What each `Var` stands for.
    descs: RefCell<Vec<TensorDesc>>,
    /// The single values so far, by type and bytes.
    literals: RefCell<HashMap<(DataType, Vec<u8>), Var<'a>>>,
    lacks: RefCell<Lacks>,
    /// The first failure of a workspace query that is not about its one call.
    failure: OnceCell<Error>,
}

impl<'a> Emitter<'a> {
    pub fn new(target: &'a Target, ir: &'a Program) -> Self {
        Self {
            target,
            is_training: ir.backward_end.is_some(),
            builder: Builder::new(ir, LoweredProgram::new(ALIGNMENT, WAIT_COST), LAUNCH_COST).into(),
            descs: RefCell::default(),
            literals: RefCell::default(),
            lacks: Lacks::of_program(&target.name, ir).into(),
            failure: OnceCell::new(),
        }
    }

    /// Notes that the current node needs what Ascend lacks.
    pub fn refuse(&self, lack: String) {
        self.lacks.borrow_mut().add(lack, self.builder.borrow().node.name.clone());
    }

    /// Fails with all that was refused, if anything was.
    pub fn check_support(&self) -> Result<()> {
        self.failure.get().map_or_else(|| self.lacks.borrow().clone().check(), |failure| Err(failure.clone()))
    }

    /// The `cubeMathType` of a product or a convolution.
    pub fn cube_math_type(&self) -> Result<i8, String> {
        match (self.target.allows_tf32, self.target.arithmetic.multiplies_floats) {
            (true, _) => Ok(ALLOW_DOWN_PRECISION),
            (false, true) => Ok(KEEP_DTYPE),
            (false, false) => Err("multiplying in fp32, unless the tf32 option allows fp16".into()),
        }
    }

    pub fn desc(&self, var: Var<'_>) -> TensorDesc {
        self.descs.borrow()[var.id].clone()
    }

    pub fn var(&'a self, desc: TensorDesc) -> Var<'a> {
        let mut descs = self.descs.borrow_mut();
        descs.push(desc);
        Var { emitter: self, id: descs.len() - 1 }
    }

    pub fn feature(&'a self, dtype: DataType, shape: &[usize]) -> Var<'a> {
        let bytes = shape.iter().fold(dtype.bytes(), |bytes, &len| bytes.saturating_mul(len));
        let buffer = self.builder.borrow_mut().add_feature("", bytes);
        self.var(TensorDesc::whole(buffer.index(), dtype, shape))
    }

    pub fn constant(&'a self, constant: impl Into<Constant>) -> Var<'a> {
        let constant = constant.into();
        let mut builder = self.builder.borrow_mut();
        let label = builder.label(" constant");
        let buffer = builder.add_constant(label, constant.clone());
        self.var(TensorDesc::whole(buffer.index(), constant.ty().dtype().into(), constant.ty().shape()))
    }

    /// A constant with no axes.
    pub fn literal(&'a self, value: impl Element) -> Var<'a> {
        let tensor = Tensor::scalar(value);
        let key = (tensor.dtype().into(), tensor.bytes().to_vec());
        *self.literals.borrow_mut().entry(key).or_insert_with(|| self.constant(tensor))
    }

    /// Adds a kernel that shows the host `value`, which is one int64.
    pub fn report(&self, value: Var<'_>, check: Check) {
        let (buffer, region) = value.desc().storage();
        self.add_kernel(Kernel::Report(check), 0, vec![Access::read(buffer, region)]);
    }

    /// Adds a call that writes `out`, each of whose elements is a sum of `depth` products.
    pub fn call(&self, mut call: Call, out: &TensorDesc, depth: usize) {
        let bytes: usize =
            call.tensors().iter().map(|desc| desc.layout.elements() * desc.dtype.bytes()).sum();
        let products = (out.layout.elements() as u64).saturating_mul(depth as u64);
        let cost = bytes as u64 / BYTES_PER_NANOSECOND + products / PRODUCTS_PER_NANOSECOND;

        let mut accesses = self.reads(&call, out);
        let workspace = self.workspace(&call);
        let workspace_position = workspace.map(|_| accesses.len());
        accesses.extend(workspace);
        let (buffer, region) = out.storage();
        accesses.push(Access::write(buffer, region));

        for desc in call.tensors_mut() {
            let position = accesses.iter().position(|access| access.buffer().index() == desc.buffer);
            desc.buffer = position.expect("each tensor's buffer has an access");
        }
        self.add_kernel(Kernel::Call { call: call.into(), workspace: workspace_position }, cost, accesses);
    }

    /// The call's reads. If `out` could overwrite the first of them, the builder is told.
    fn reads(&self, call: &Call, out: &TensorDesc) -> Vec<Access> {
        let mut builder = self.builder.borrow_mut();
        let mut inputs = call.tensors();
        inputs.retain(|desc| desc.buffer != out.buffer);
        // A piece of state is an input until it is paired, and can be updated in place only if it is read first.
        inputs.sort_by_key(|desc| builder.program.buffers[desc.buffer].source != BufferSource::Input);
        let lines_up_with_out =
            |desc: &&TensorDesc| TensorDesc { buffer: out.buffer, ..(*desc).clone() } == *out;
        let mut views_of_first = inputs.iter().filter(|desc| desc.buffer == inputs[0].buffer);
        if matches!(call, Call::Add(..) | Call::Adds(..)) && views_of_first.all(lines_up_with_out) {
            builder.allow_in_place(out.storage().0);
        }
        let storages = inputs.iter().map(|desc| desc.storage());
        let mut reads: Vec<_> = storages.map(|(buffer, region)| Access::read(buffer, region)).collect();
        reads.dedup();
        reads
    }

    /// A workspace is a feature like any other, so the verifier covers it, and calls that follow each other share one.
    fn workspace(&self, call: &Call) -> Option<Access> {
        match (self.target.workspace_bytes)(call) {
            Ok(0) => (),
            Ok(bytes) => {
                let buffer = self.builder.borrow_mut().add_feature(" workspace", bytes as usize);
                return Some(Access::write(buffer, Region::new(0, bytes)));
            }
            Err(error) if error.kind() == ErrorKind::Unsupported => self.refuse(error.to_string()),
            Err(error) => _ = self.failure.set(error),
        }
        None
    }

    fn add_kernel(&self, kernel: Kernel, cost: u64, accesses: Vec<Access>) {
        self.builder.borrow_mut().add_kernel(
            KernelOp::Target(TargetKernel::Acl(kernel.into())),
            cost,
            accesses,
        );
    }
}
