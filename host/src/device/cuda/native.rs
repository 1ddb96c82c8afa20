//! Launches a plan's kernels, and chooses its form.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anabranch_core::{Action, KernelId, StreamId};

use super::Cuda;
use super::driver::{Blas, Function, Geometry, Gpu};
use super::graph::StepGraph;
use super::mailbox::Mailbox;
use super::modules::ModuleCache;
use crate::compile::CompiledPlan;
use crate::device::LoopForm;
use crate::device::accelerator::{Allocation, Captured, Engine, Feed, Native, RingNeeds, Stream};
use crate::device::backend::BackendOptions;
use crate::error::{Error, Result, catching_panics};
use crate::plan::Plan;
use crate::sync::{Mutex, lock};
use crate::targets::cuda::{BLOCK_THREADS, Gemm, Kernel, LAUNCH_SOURCE, ModuleSource};

const LOOP_SOURCE: &str = include_str!("loop.cu");
const REPEAT_SOURCE: &str = include_str!("repeat.cu");

/// A batch this large is uploaded beside the step before, and not read across the bus within its own.
const UPLOADED_BYTES: usize = 256 << 10;

pub(super) struct Kernels {
    gpu: Arc<Gpu>,
    modules: Arc<ModuleCache>,
    /// The entry point of each generated kernel.
    functions: HashMap<KernelId, Function>,
    mailbox: Mailbox,
    /// For each stream that multiplies.
    blas: Vec<Option<Mutex<Blas>>>,
    is_warm: AtomicBool,
    uses_device_loop: bool,
}

/// Each GEMM, with its stream and its kernel.
fn gemms(compiled: &CompiledPlan) -> impl Iterator<Item = (StreamId, KernelId, &Gemm)> {
    (0..compiled.plan.streams() as u32).map(StreamId::new).flat_map(move |stream| {
        compiled.plan.verified().plan().actions(stream).filter_map(move |action| {
            let Action::Launch(kernel) = action else { return None };
            let Kernel::Gemm(gemm) = Kernel::of(compiled.op(kernel))? else { return None };
            Some((stream, kernel, gemm))
        })
    })
}

/// Puts all the generated kernels in one module, and finds each one's entry point there.
fn load_functions(modules: &ModuleCache, compiled: &CompiledPlan) -> Result<HashMap<KernelId, Function>> {
    let mut source = ModuleSource::default();
    let mut names = Vec::new();
    for kernel in compiled.kernels() {
        if let Some(Kernel::Generated { definition, .. }) = Kernel::of(compiled.op(kernel)) {
            names.push((kernel, source.add(definition)));
        }
    }
    if names.is_empty() {
        return Ok(HashMap::new());
    }
    let module = modules.get(&source.text())?;
    names.into_iter().map(|(kernel, name)| Ok((kernel, module.function(&name)?))).collect()
}

impl Kernels {
    pub fn new(
        Cuda { gpu, modules }: &Cuda,
        compiled: &CompiledPlan,
        options: BackendOptions,
    ) -> Result<Self> {
        let mut blas: Vec<_> = (0..compiled.plan.streams()).map(|_| None).collect();
        for (stream, ..) in gemms(compiled) {
            if let slot @ None = &mut blas[stream.index()] {
                *slot = Some(Mutex::new(Blas::new(gpu, options.allows_tf32)?));
            }
        }
        Ok(Self {
            gpu: Arc::clone(gpu),
            modules: Arc::clone(modules),
            functions: load_functions(modules, compiled)?,
            mailbox: Mailbox::new(&(Arc::clone(gpu) as _))?,
            blas,
            is_warm: AtomicBool::new(false),
            uses_device_loop: options.uses_device_loop.unwrap_or(true),
        })
    }

    /// # Safety
    ///
    /// As for [`Blas::gemm`].
    unsafe fn gemm(&self, target: &Stream, stream: StreamId, gemm: &Gemm, addresses: Vec<u64>) -> Result<()> {
        let blas = self.blas[stream.index()].as_ref().expect("its stream has a handle");
        let addresses = addresses.try_into().expect("a product has four accesses");
        // SAFETY: the conditions are the same.
        unsafe { lock(blas).gemm(target, gemm, addresses) }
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
            Kernel::Generated { blocks, .. } => {
                let geometry = Geometry::line(*blocks, BLOCK_THREADS);
                let site = self.mailbox.site(kernel);
                let arguments = addresses.iter().map(bytemuck::bytes_of).chain([bytemuck::bytes_of(&site)]);
                // SAFETY: its parameters were written from its accesses, which the caller lends. Of pinned memory it uses only atomics.
                unsafe { self.functions[&kernel].launch(target.raw, geometry, arguments) }
            }
            // SAFETY: `gemm` was worked out from its accesses, which the caller lends.
            Kernel::Gemm(gemm) => unsafe { self.gemm(target, stream, gemm, addresses) },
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
        if !self.is_warm.load(Ordering::Relaxed)
            && let Some(bytes) = gemms(&engine.code).map(|(.., gemm)| gemm.result_bytes()).max()
        {
            let (scratch, mut seen) = (Allocation::new(&engine.runtime, bytes)?, HashSet::new());
            let mut distinct = gemms(&engine.code).filter(|&(stream, _, gemm)| seen.insert((stream, gemm)));
            target.sync_then(catching_panics(|| {
                distinct.try_for_each(|(stream, kernel, gemm)| {
                    let addresses = [&engine.addresses(kernel)[..3], &[scratch.address]].concat();
                    // SAFETY: the caller lends the first three, and the scratch is held until the work is over.
                    unsafe { self.gemm(target, stream, gemm, addresses) }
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
        let source = [LAUNCH_SOURCE, LOOP_SOURCE, if repeats { REPEAT_SOURCE } else { "" }].concat();
        let feed = feed.map(|feed| self.modules.get(&source).map(|module| (feed, module))).transpose()?;
        Ok(Box::new(StepGraph::capture(&self.gpu, engine, &self.mailbox, feed, repeats)?))
    }
}
