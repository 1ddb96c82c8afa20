//! Launches a plan's kernels, and chooses its form.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anabranch_core::{Action, KernelId, StreamId};

use super::Cuda;
use super::driver::{Blas, Function, Geometry};
use super::graph::StepGraph;
use super::mailbox::Mailbox;
use super::modules::ModuleCache;
use crate::compile::CompiledPlan;
use crate::device::LoopForm;
use crate::device::accelerator::{Allocation, CapturedStep, Dispatcher, Feed, Stream, VendorKernels};
use crate::device::backend::BackendOptions;
use crate::error::{Error, Result, catching_panics};
use crate::plan::Plan;
use crate::sync::{Mutex, MutexGuard, lock};
use crate::targets::cuda::{BLOCK_THREADS, Gemm, Kernel, ModuleSource};

pub(super) struct LoadedKernels {
    cuda: Cuda,
    /// The entry point of each generated kernel.
    functions: HashMap<KernelId, Function>,
    mailbox: Mailbox,
    /// A cuBLAS handle for each stream that runs a GEMM.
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

impl LoadedKernels {
    pub fn new(cuda: &Cuda, compiled: &CompiledPlan, options: BackendOptions) -> Result<Self> {
        let mut blas: Vec<_> = (0..compiled.plan.streams()).map(|_| None).collect();
        for (stream, ..) in gemms(compiled) {
            if let slot @ None = &mut blas[stream.index()] {
                *slot = Some(Mutex::new(Blas::new(&cuda.gpu, options.allows_tf32)?));
            }
        }
        Ok(Self {
            cuda: cuda.clone(),
            functions: load_functions(&cuda.modules, compiled)?,
            mailbox: Mailbox::new(&(Arc::clone(&cuda.gpu) as _))?,
            blas,
            is_warm: AtomicBool::new(false),
            uses_device_loop: options.uses_device_loop.unwrap_or(true),
        })
    }

    fn blas(&self, stream: StreamId) -> MutexGuard<'_, Blas> {
        lock(self.blas[stream.index()].as_ref().expect("a stream that runs a GEMM has a handle"))
    }
}

impl VendorKernels for LoadedKernels {
    unsafe fn issue(
        &self,
        dispatcher: &Dispatcher,
        target: &Stream,
        stream: StreamId,
        kernel: KernelId,
    ) -> Result<()> {
        let addresses = dispatcher.addresses(kernel);
        match Kernel::of(dispatcher.linked.op(kernel)).expect("the kernel was lowered for this device") {
            Kernel::Generated { blocks, .. } => {
                let geometry = Geometry::linear(*blocks, BLOCK_THREADS);
                let site = self.mailbox.site(kernel);
                let arguments = addresses.iter().map(bytemuck::bytes_of).chain([bytemuck::bytes_of(&site)]);
                // SAFETY: its parameters were written from its accesses, which the caller lends. Of pinned memory it
                // uses only atomics.
                unsafe { self.functions[&kernel].launch(target.raw.0, geometry, arguments) }
            }
            // SAFETY: `gemm` was worked out from its accesses, which the caller lends.
            Kernel::Gemm(gemm) => unsafe { self.blas(stream).gemm(target, gemm, &addresses) },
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

    /// Each cuBLAS handle runs each of its shapes once, on the real factors. The results go to scratch memory, since a
    /// GEMM may write the state.
    unsafe fn warm_up(&self, dispatcher: &Dispatcher, target: &Stream) -> Result<()> {
        if !self.is_warm.load(Ordering::Relaxed)
            && let Some(bytes) = gemms(&dispatcher.linked).map(|(.., gemm)| gemm.result_bytes()).max()
        {
            let (scratch, mut seen) = (Allocation::new(&dispatcher.runtime, bytes)?, HashSet::new());
            let mut distinct =
                gemms(&dispatcher.linked).filter(|&(stream, _, gemm)| seen.insert((stream, gemm)));
            target.sync_then(catching_panics(|| {
                distinct.try_for_each(|(stream, kernel, gemm)| {
                    let addresses = [&dispatcher.addresses(kernel)[..3], &[scratch.address]].concat();
                    // SAFETY: the caller lends the first three, and the scratch is held until the work is over.
                    unsafe { self.blas(stream).gemm(target, gemm, &addresses) }
                })
            }))?;
        }
        self.is_warm.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn capture(
        &self,
        dispatcher: &Dispatcher,
        feed: Option<&Feed>,
        form: LoopForm,
    ) -> Result<Box<dyn CapturedStep>> {
        let repeats = form == LoopForm::WhileNode;
        Ok(Box::new(StepGraph::capture(&self.cuda, dispatcher, &self.mailbox, feed, repeats)?))
    }
}
