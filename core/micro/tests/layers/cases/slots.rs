//! Memory for the buffers of one case, with guard bytes around each.

use fastrand::Rng;

/// What guard bytes hold, and whatever a kernel may not count on.
pub const JUNK: u8 = 0xA5;
const GUARD_BYTES: usize = 32;

/// Equal slots, each for one buffer. A copy hands out the same slots again.
#[derive(Clone, Copy)]
pub struct Slots {
    start: *mut u8,
    stride: usize,
    used: usize,
}

impl Slots {
    pub const BYTES: usize = 64 << 10;
    pub const COUNT: usize = 40;

    /// # Safety
    /// There are `COUNT` slots of `BYTES`, `stride` apart from `start` and aligned to 8. They are for one bench alone.
    pub unsafe fn new(start: *mut u8, stride: usize) -> Self {
        Self { start, stride, used: 0 }
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    fn take(&mut self, bytes: usize) -> *mut u8 {
        assert!(self.used < Self::COUNT && bytes <= Self::BYTES, "no slot for {bytes} bytes");
        self.used += 1;
        self.start.wrapping_add((self.used - 1) * self.stride)
    }

    /// A table that lasts until the case ends.
    pub fn table<T>(&mut self, len: usize, mut element: impl FnMut(usize) -> T) -> &'static mut [T] {
        let start = self.take(len * size_of::<T>()).cast::<T>();
        // SAFETY: The slot has room, and is handed out once in a case.
        unsafe {
            (0..len).for_each(|i| start.add(i).write(element(i)));
            core::slice::from_raw_parts_mut(start, len)
        }
    }

    /// Junk at either end of a slot, where the host has a forbidden page, or in between.
    pub fn guarded(&mut self, rng: &mut Rng, bytes: usize, alignment: usize) -> Guarded {
        let slot = self.take(bytes);
        let room = Self::BYTES - bytes;
        let offset = [0, room, room, GUARD_BYTES + usize::from(rng.u8(..8))][usize::from(rng.u8(..4))];
        let offset = offset.min(room) / alignment * alignment;
        let (before, after) = (offset.min(GUARD_BYTES), (room - offset).min(GUARD_BYTES));
        // SAFETY: The buffer and its guards are within the slot.
        unsafe { slot.add(offset - before).write_bytes(JUNK, before + bytes + after) };
        Guarded { start: slot.wrapping_add(offset), bytes, before, after }
    }
}

/// A buffer that a kernel is given.
#[derive(Clone, Copy)]
pub struct Guarded {
    pub start: *mut u8,
    bytes: usize,
    before: usize,
    after: usize,
}

impl Guarded {
    pub fn write(&self, bytes: &[u8]) {
        assert_eq!(bytes.len(), self.bytes);
        // SAFETY: The buffer has so many bytes, in a slot of its own.
        unsafe { self.start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }

    /// `None` if a guard byte was written.
    pub fn read(&self) -> Option<&[u8]> {
        let len = self.before + self.bytes + self.after;
        // SAFETY: The buffer and its guards are within a slot, and no kernel is running.
        let (before, rest) =
            unsafe { core::slice::from_raw_parts(self.start.sub(self.before), len) }.split_at(self.before);
        let (bytes, after) = rest.split_at(self.bytes);
        before.iter().chain(after).all(|&byte| byte == JUNK).then_some(bytes)
    }
}
