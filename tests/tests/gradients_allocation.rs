//! A warm training step allocates nothing. It runs on one stream, so only this thread's count matters.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use anabranch::{CompileOptions, Loss, Optimizer, Recipe, Tensor};
use anabranch_tests::digits;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's obligations are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: the caller's obligations are the same.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_warm_training_step_allocates_nothing() {
    let (model, images, labels) = digits(2);
    let step = model.training_step(&Recipe::new(Loss::CrossEntropy, Optimizer::adam(0.01).unwrap())).unwrap();
    let mut inputs = step.initial_state();
    inputs.insert("image", images.get("image").unwrap().clone());
    inputs.insert("label", Tensor::new([20], labels).unwrap());
    let mut executable = step.model().compile(&CompileOptions::new().inputs(&inputs).streams(1)).unwrap();
    let [first, warm] = [(); 2].map(|()| {
        ALLOCATIONS.set(0);
        executable.run(&inputs).unwrap();
        ALLOCATIONS.get()
    });
    assert!(first > 0, "the first run allocates its outputs");
    assert_eq!(warm, 0);
}
