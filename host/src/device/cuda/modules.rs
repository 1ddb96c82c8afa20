//! The modules that NVRTC has compiled for plans.

use std::collections::VecDeque;
use std::sync::Arc;

use super::driver::{Gpu, Module};
use crate::device::accelerator::WeakCache;
use crate::error::Result;
use crate::sync::{Mutex, lock};

/// Compiling takes far longer than the rest of loading a plan, so this many modules outlive their plans.
const RECENT_MODULES: usize = 64;

pub(super) struct ModuleCache {
    gpu: Arc<Gpu>,
    by_source: WeakCache<String, Module>,
    /// The latest to be asked for comes first.
    recent: Mutex<VecDeque<Arc<Module>>>,
}

impl ModuleCache {
    pub fn new(gpu: &Arc<Gpu>) -> Self {
        Self { gpu: Arc::clone(gpu), by_source: WeakCache::default(), recent: Mutex::default() }
    }

    /// Compiles and loads `source`, unless its module is in use or recent.
    pub fn get(&self, source: &str) -> Result<Arc<Module>> {
        let module = self.by_source.get_or_make(source.to_owned(), || Module::compile(&self.gpu, source))?;
        let mut recent = lock(&self.recent);
        recent.retain(|other| !Arc::ptr_eq(other, &module));
        recent.push_front(Arc::clone(&module));
        recent.truncate(RECENT_MODULES);
        Ok(module)
    }
}

#[test]
#[ignore = "needs a GPU, or the stand-in that .ci/run provides"]
fn only_the_recent_modules_and_those_in_use_stay_loaded() {
    let cache = ModuleCache::new(&Arc::new(Gpu::open(0).unwrap()));
    let get = |number: usize| cache.get(&format!("extern \"C\" __global__ void k{number}() {{}}")).unwrap();
    let in_use = get(0);
    let idle: Vec<_> = (1..RECENT_MODULES + 2).map(|number| Arc::downgrade(&get(number))).collect();
    assert!(idle[0].strong_count() == 0 && idle[1..].iter().all(|module| module.strong_count() == 1));
    assert!(Arc::ptr_eq(&get(0), &in_use));
}
