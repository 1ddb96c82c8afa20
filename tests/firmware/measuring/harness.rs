//! The firmware around compiled models. firmware.py appends `INPUTS`, `HAS_PROFILE` and a call of `models!`.
//!
//! It takes the models' inputs in turn from the host's file `inputs`. For each it writes the stack and the instructions
//! of an inference, as words, and then the outputs. A profile is one more word for each kernel.

#![no_std]
#![no_main]

use core::hint::black_box;
use core::slice;

use anabranch_board::{count_instructions, exit, measure_callees_stack, read, write};

anabranch_board::entry!(main);

/// How much of the host's file has been read.
#[derive(Clone, Copy)]
struct Inputs(usize);

impl Inputs {
    fn fill<T: Copy>(&mut self, elements: &mut [T]) {
        // SAFETY: The elements are numbers, which any bits make.
        let bytes = unsafe { slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), size_of_val(elements)) };
        self.fill_bytes(bytes);
    }

    #[inline(never)]
    fn fill_bytes(&mut self, bytes: &mut [u8]) {
        if !read(c"inputs", self.0, bytes) {
            exit(false);
        }
        self.0 += bytes.len();
    }
}

fn send<T: Copy>(elements: &[T]) {
    // SAFETY: The elements are numbers, which have no padding.
    send_bytes(unsafe { slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) });
}

#[inline(never)]
fn send_bytes(bytes: &[u8]) {
    if !write(bytes) {
        exit(false);
    }
}

macro_rules! models {
    ($($module:ident $path:literal [$($input:ident)*] [$($output:ident)*];)+) => {
        $(
            #[allow(unused_attributes, reason = "it is the root of a crate")]
            #[path = $path]
            mod $module;
        )+

        fn main() -> bool {
            let mut inputs = Inputs(0);
            $({
                use $module::{ARENA_BYTES, Arena, KERNELS, Model, Outputs};

                /// The plugin that counts blocks looks for this name.
                #[inline(never)]
                fn measured_inference(arena: &mut Arena<ARENA_BYTES>) -> Outputs<'_> {
                    Model::new(arena).run()
                }

                static mut ARENA: Arena<ARENA_BYTES> = Arena::new();
                // SAFETY: This is its only use.
                let arena = black_box(unsafe { &mut *&raw mut ARENA });
                for _ in 0..black_box(INPUTS) {
                    // An inference uses up its inputs, so each of the two reads them.
                    let mut again = inputs;
                    $(inputs.fill(Model::new(arena).$input());)*
                    send(&[measure_callees_stack(|| _ = black_box(&measured_inference(arena))).1]);
                    $(again.fill(Model::new(arena).$input());)*
                    let (outputs, instructions) = count_instructions(|| measured_inference(arena));
                    send(&[instructions]);
                    $(send(outputs.$output());)*
                }
                if HAS_PROFILE {
                    let mut run = Model::new(arena).start();
                    (0..KERNELS).for_each(|_| send(&[count_instructions(|| run.step()).1]));
                }
            })+
            true
        }
    };
}
