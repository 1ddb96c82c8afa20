//! Launches a plan's kernels, and chooses its form.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anabranch_core::{Action, KernelId, StreamId};

use super::Operation;
use super::driver::{Blas, Gemm, Gpu, Module};
use super::graph::StepGraph;
use super::mailbox::Mailbox;
use crate::compile::CompiledPlan;
use crate::device::LoopForm;
use crate::device::accelerator::{Allocation, Captured, Engine, Feed, Native, RingNeeds, Stream};
use crate::device::backend::BackendOptions;
use crate::error::{Error, Result, catching_panics};
use crate::plan::Plan;
use crate::sync::{Mutex, lock};
use crate::targets::cuda::Kernel;

const LOOP_SOURCE: &str =
    concat!(include_str!("../../targets/cuda/kernels/launch.cu"), include_str!("loop.cu"));

const REPEAT_SOURCE: &str = include_str!("repeat.cu");

/// A batch this large is uploaded beside the step before, and not read across the bus within its own.
const UPLOADED_BYTES: usize = 256 << 10;

pub(super) struct Kernels {
    gpu: Arc<Gpu>,
    mailbox: Arc<Mailbox>,
    /// For each stream that multiplies.
    blas: Vec<Option<Mutex<Blas>>>,
    is_warm: AtomicBool,
    /// Without and with the kernel for a WHILE node.
    loop_modules: Mutex<[Option<Arc<Module>>; 2]>,
    uses_device_loop: bool,
}

/// Each product, with its stream and its kernel.
fn products<'a>(
    plan: &'a Plan,
    code: &'a CompiledPlan,
) -> impl Iterator<Item = (StreamId, KernelId, &'a Gemm)> {
    (0..plan.streams() as u32).map(StreamId::new).flat_map(move |stream| {
        plan.verified().plan().actions(stream).filter_map(move |action| {
            let Action::Launch(kernel) = action else { return None };
            let Operation::Product(gemm) = Kernel::of(code.op(kernel))? else { return None };
            Some((stream, kernel, gemm))
        })
    })
}

impl Kernels {
    pub fn new(gpu: &Arc<Gpu>, plan: &Plan, code: &CompiledPlan, tuning: BackendOptions) -> Result<Self> {
        let mut blas: Vec<_> = (0..plan.streams()).map(|_| None).collect();
        for (stream, ..) in products(plan, code) {
            if let slot @ None = &mut blas[stream.index()] {
                *slot = Some(Mutex::new(Blas::new(gpu, tuning.allows_tf32)?));
            }
        }
        Ok(Self {
            blas,
            is_warm: AtomicBool::new(false),
            mailbox: Arc::new(Mailbox::new(&(Arc::clone(gpu) as _))?),
            gpu: Arc::clone(gpu),
            loop_modules: Mutex::default(),
            uses_device_loop: tuning.uses_device_loop.unwrap_or(true),
        })
    }

    /// # Safety
    ///
    /// As for [`Blas::multiply`].
    unsafe fn multiply(
        &self,
        target: &Stream,
        stream: StreamId,
        gemm: &Gemm,
        addresses: Vec<u64>,
    ) -> Result<()> {
        let blas = self.blas[stream.index()].as_ref().expect("its stream has a handle");
        let addresses = addresses.try_into().expect("a product has four accesses");
        // SAFETY: the conditions are the same.
        unsafe { lock(blas).multiply(target, gemm, addresses) }
    }

    fn loop_module(&self, repeats: bool) -> Result<Arc<Module>> {
        let module = &mut lock(&self.loop_modules)[usize::from(repeats)];
        let source = [LOOP_SOURCE, if repeats { REPEAT_SOURCE } else { "" }];
        let compiled = module.take().map_or_else(|| Module::compile(&self.gpu, &source.concat()), Ok)?;
        Ok(Arc::clone(module.insert(compiled)))
    }
}

impl Native for Kernels {
    unsafe fn issue(
        &self,
        engine: &Engine,
        target: &Stream,
        stream: StreamId,
        kernel: KernelId,
    ) -> Result<()> {
        let addresses = engine.addresses(kernel);
        match Kernel::of(engine.code.op(kernel)).expect("the kernel was lowered for this device") {
            Operation::Generated(function, geometry) => {
                let site = self.mailbox.site(kernel);
                let arguments = addresses.iter().map(bytemuck::bytes_of).chain([bytemuck::bytes_of(&site)]);
                // SAFETY: its parameters were written from its accesses, which the caller lends. Of pinned memory it uses only atomics.
                unsafe { function.launch(target.raw, *geometry, arguments) }
            }
            // SAFETY: `gemm` was worked out from its accesses, which the caller lends.
            Operation::Product(gemm) => unsafe { self.multiply(target, stream, gemm, addresses) },
        }
    }

    unsafe fn reset(&self, stream: &Stream, has_feed: bool) -> Result<()> {
        // SAFETY: the conditions are the same.
        unsafe { self.mailbox.reset(stream, has_feed) }
    }

    fn fault(&self, plan: &Plan) -> Option<Error> {
        self.mailbox.fault(plan)
    }

    fn forms(&self, plan: &Plan) -> (Vec<LoopForm>, Option<String>) {
        let looped = (plan.is_loop() && self.uses_device_loop).then_some(LoopForm::WhileNode);
        (looped.into_iter().chain([LoopForm::GraphReplay]).collect(), None)
    }

    fn ring_needs(&self) -> RingNeeds {
        RingNeeds { uploaded_bytes: UPLOADED_BYTES, header_bytes: 0 }
    }

    /// Each handle runs each of its shapes once, on the real factors. The results go to scratch memory, since a
    /// product may write the state.
    unsafe fn warm_up(&self, engine: &Engine, target: &Stream) -> Result<()> {
        let products = || products(&engine.plan, &engine.code);
        if !self.is_warm.load(Ordering::Relaxed)
            && let Some(bytes) = products().map(|(.., gemm)| gemm.result_bytes()).max()
        {
            let (scratch, mut seen) = (Allocation::new(&engine.runtime, bytes)?, HashSet::new());
            let mut distinct = products().filter(|&(stream, _, gemm)| seen.insert((stream, gemm)));
            target.sync_then(catching_panics(|| {
                distinct.try_for_each(|(stream, kernel, gemm)| {
                    let addresses = [&engine.addresses(kernel)[..3], &[scratch.address]].concat();
                    // SAFETY: the caller lends the first three, and the scratch is held until the work is over.
                    unsafe { self.multiply(target, stream, gemm, addresses) }
                })
            }))?;
        }
        self.is_warm.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn capture(
        &self,
        engine: &Arc<Engine>,
        feed: Option<&Feed>,
        form: LoopForm,
    ) -> Result<Box<dyn Captured>> {
        let repeats = form == LoopForm::WhileNode;
        let feed = feed.map(|feed| self.loop_module(repeats).map(|module| (feed, module))).transpose()?;
        Ok(Box::new(StepGraph::capture(&self.gpu, engine, &self.mailbox, feed, repeats)?))
    }
}
