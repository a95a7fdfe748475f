//! Walks the stack of a thread that is not running, from its registers.

use super::Resource;
use crate::sys::stack::{self, MAX_FRAMES};
use std::fmt::Write;
use std::os::windows::io::AsRawHandle;
use std::ptr;
#[cfg(target_arch = "x86_64")]
use windows_sys::Win32::System::Diagnostics::Debug::CONTEXT_FULL_AMD64 as CONTEXT_FULL;
#[cfg(target_arch = "aarch64")]
use windows_sys::Win32::System::Diagnostics::Debug::CONTEXT_FULL_ARM64 as CONTEXT_FULL;
use windows_sys::Win32::System::Diagnostics::Debug::{
    CONTEXT, GetThreadContext, RtlCaptureContext, RtlLookupFunctionEntry, RtlVirtualUnwind,
    UNW_FLAG_NHANDLER,
};
use windows_sys::Win32::System::Memory::{MEM_COMMIT, MEMORY_BASIC_INFORMATION, VirtualQuery};
use windows_sys::Win32::System::Threading::{ResumeThread, SuspendThread};

/// A thread's registers, aligned as the system needs them.
#[derive(Default)]
#[repr(C, align(16))]
pub(super) struct Context(pub(super) CONTEXT);

/// The addresses of a stack's frames, innermost first.
pub(super) struct Frames {
    addresses: [usize; MAX_FRAMES],
    count: usize,
}

/// Where a frame is.
#[derive(Clone, Copy, PartialEq)]
struct Pointers {
    instruction: u64,
    stack: u64,
}

/// Another thread of this process, which stands still until this is dropped. Meanwhile nothing may
/// allocate or take a lock that it could hold.
pub(super) struct Suspended<'a>(&'a Resource);

impl<'a> Suspended<'a> {
    pub(super) fn new(thread: &'a Resource) -> Option<Self> {
        // SAFETY: the handle is open.
        (unsafe { SuspendThread(thread.as_raw_handle()) } != u32::MAX).then(|| Self(thread))
    }

    pub(super) fn frames(&self) -> Frames {
        let mut context = Context(CONTEXT { ContextFlags: CONTEXT_FULL, ..CONTEXT::default() });
        // SAFETY: the context is aligned. The call waits until the thread has really stopped.
        let is_read = unsafe { GetThreadContext(self.0.as_raw_handle(), &mut context.0) } != 0;
        if is_read { context.frames() } else { Frames::default() }
    }
}

impl Drop for Suspended<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is open.
        unsafe { ResumeThread(self.0.as_raw_handle()) };
    }
}

impl Context {
    /// The registers of the caller, which must not return while they are in use.
    #[inline(always)]
    pub(super) fn here() -> Self {
        let mut context = Self::default();
        // SAFETY: the context is aligned.
        unsafe { RtlCaptureContext(&mut context.0) };
        context
    }

    /// The thread must not be running, or changing these frames.
    pub(super) fn frames(mut self) -> Frames {
        let mut frames = Frames::default();
        let stack = allocation_of(self.pointers().stack);
        while frames.count < MAX_FRAMES {
            let before = self.pointers();
            // A stack that was overwritten may lead anywhere, and the unwinder would fault there.
            if before.instruction == 0 || stack.is_none() || allocation_of(before.stack) != stack {
                break;
            }
            frames.addresses[frames.count] = before.instruction as usize;
            frames.count += 1;
            if !self.step_out(frames.count == 1) || self.pointers() == before {
                break;
            }
        }
        frames
    }

    /// Moves to the caller's frame. False if that cannot be found.
    fn step_out(&mut self, is_innermost: bool) -> bool {
        let address = self.pointers().instruction as _;
        let mut base = 0;
        let mut frame = 0;
        // SAFETY: the calls read the unwind tables of a loaded image, and the thread's stack.
        unsafe {
            let function = RtlLookupFunctionEntry(address, &mut base, ptr::null_mut());
            if !function.is_null() {
                RtlVirtualUnwind(
                    UNW_FLAG_NHANDLER,
                    base,
                    address,
                    function,
                    &raw mut self.0,
                    &mut ptr::null_mut(),
                    &mut frame,
                    ptr::null_mut(),
                );
            } else if is_innermost {
                self.leave_leaf();
            }
            is_innermost || !function.is_null()
        }
    }

    fn pointers(&self) -> Pointers {
        #[cfg(target_arch = "x86_64")]
        return Pointers { instruction: self.0.Rip, stack: self.0.Rsp };
        #[cfg(target_arch = "aarch64")]
        return Pointers { instruction: self.0.Pc, stack: self.0.Sp };
    }

    /// Returns from a function that calls no other, and so needs no unwind table.
    ///
    /// # Safety
    /// The stack pointer must point to readable memory.
    unsafe fn leave_leaf(&mut self) {
        // SAFETY: the caller says so, and the union holds only integers.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            {
                self.0.Rip =
                    ptr::with_exposed_provenance::<u64>(self.0.Rsp as usize).read_unaligned();
                self.0.Rsp += 8;
            }
            #[cfg(target_arch = "aarch64")]
            {
                self.0.Pc = self.0.Anonymous.Anonymous.Lr;
            }
        }
    }
}

/// The start of the allocation that holds `address`, if that is committed.
fn allocation_of(address: u64) -> Option<usize> {
    let address = ptr::without_provenance(address as usize);
    let mut info = MEMORY_BASIC_INFORMATION::default();
    // SAFETY: the call takes any address, and is told the size of what it writes.
    unsafe { VirtualQuery(address, &mut info, size_of_val(&info)) };
    (info.State == MEM_COMMIT).then(|| info.AllocationBase.addr())
}

impl Frames {
    pub(super) fn write(&self, out: &mut dyn Write) {
        stack::write_frames(out, &self.addresses[..self.count], true);
    }
}

impl Default for Frames {
    fn default() -> Self {
        Self { addresses: [0; MAX_FRAMES], count: 0 }
    }
}
