//! The registers of a thread at the moment that a signal interrupted it.

use super::lookup;
use crate::sys::stack;
use nix::libc;
use std::fmt::Write;
use std::mem::MaybeUninit;

/// The third argument of a signal handler. The kernel does not fill in all of it.
#[repr(transparent)]
pub(in crate::sys) struct Interrupted(MaybeUninit<libc::ucontext_t>);

struct Registers {
    instruction: usize,
    stack: usize,
}

impl Interrupted {
    /// Writes the stack of a thread that is to carry on. Where taking it could deadlock or crash that
    /// thread, it has one frame. [`lookup::prepare`] must have been called.
    pub(super) fn write_stack(&self, out: &mut dyn Write) {
        let address = self.registers().map(|registers| registers.instruction);
        match address.zip(address.and_then(lookup::hazard_at)) {
            Some((address, image)) => stack::write_innermost(out, address, image),
            None => self.write_last_stack(out),
        }
    }

    /// Whether `address` is where a call, a push or the probe of a new frame would have written.
    pub(super) fn is_at_end_of_stack(&self, address: usize) -> bool {
        self.registers().is_some_and(|registers| registers.stack.abs_diff(address) <= 4096)
    }

    /// `None` on a processor whose registers are not known here.
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    fn registers(&self) -> Option<Registers> {
        let context = self.0.as_ptr();
        // SAFETY: the kernel has saved the general registers.
        let [instruction, stack] = unsafe {
            #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
            let both = [libc::REG_RIP, libc::REG_RSP]
                .map(|index| (*context).uc_mcontext.gregs[index as usize]);
            #[cfg(all(target_os = "linux", target_arch = "aarch64"))]
            let both = [(*context).uc_mcontext.pc, (*context).uc_mcontext.sp];
            #[cfg(all(target_vendor = "apple", target_arch = "x86_64"))]
            let both = [(*(*context).uc_mcontext).__ss.__rip, (*(*context).uc_mcontext).__ss.__rsp];
            #[cfg(all(target_vendor = "apple", target_arch = "aarch64"))]
            let both = [(*(*context).uc_mcontext).__ss.__pc, (*(*context).uc_mcontext).__ss.__sp];
            #[cfg(all(target_os = "freebsd", target_arch = "x86_64"))]
            let both = [(*context).uc_mcontext.mc_rip, (*context).uc_mcontext.mc_rsp];
            #[cfg(all(target_os = "freebsd", target_arch = "aarch64"))]
            let both =
                [(*context).uc_mcontext.mc_gpregs.gp_elr, (*context).uc_mcontext.mc_gpregs.gp_sp];
            both.map(|register| register as usize)
        };
        Some(Registers { instruction, stack })
    }

    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    fn registers(&self) -> Option<Registers> {
        None
    }
}

#[cfg(all(target_vendor = "apple", target_arch = "aarch64"))]
impl Interrupted {
    /// Here the unwinder cannot get past the handler. But every function keeps a *frame record*, of
    /// its caller's record and its return address, and one that calls no other has that in `lr`.
    pub(super) fn write_last_stack(&self, out: &mut dyn Write) {
        /// Above this, a return address may carry a signature.
        const ADDRESS: usize = (1 << 47) - 1;
        // SAFETY: the kernel has saved the general registers.
        let saved = unsafe { &(*(*self.0.as_ptr()).uc_mcontext).__ss };
        // SAFETY: the call is asked about this thread, which is alive.
        let top = unsafe { libc::pthread_get_stackaddr_np(libc::pthread_self()) };
        let mut addresses = [0; stack::MAX_FRAMES];
        addresses[0] = saved.__pc as usize;
        addresses[1] = saved.__lr as usize & ADDRESS;
        let mut count = 2;
        let mut record = saved.__fp as usize;
        let mut lowest = saved.__sp as usize;
        while count < addresses.len()
            && (lowest..top.addr() - 8).contains(&record)
            && record.is_multiple_of(8)
        {
            // SAFETY: the record lies in the used part of this thread's stack.
            let [caller, address] =
                unsafe { *std::ptr::with_exposed_provenance::<[usize; 2]>(record) };
            let is_in_lr = lowest == saved.__sp as usize && address & ADDRESS == addresses[1];
            if !is_in_lr {
                addresses[count] = address & ADDRESS;
                count += 1;
            }
            lowest = record + 16;
            record = caller;
        }
        stack::write_frames(out, &addresses[..count], true);
    }
}

#[cfg(not(all(target_vendor = "apple", target_arch = "aarch64")))]
impl Interrupted {
    /// Writes the stack that the signal interrupted, without the handler's frames, at any risk.
    pub(super) fn write_last_stack(&self, out: &mut dyn Write) {
        let instruction = self.registers().map(|registers| registers.instruction);
        self.unwindable(&mut || stack::write_from(out, instruction));
    }

    /// Runs `walk` where the unwinder can get from the handler's frames to the interrupted ones.
    fn unwindable(&self, walk: &mut dyn FnMut()) {
        #[cfg(all(target_env = "musl", target_arch = "x86_64"))]
        return musl::call_above(self, walk);
        #[cfg(not(all(target_env = "musl", target_arch = "x86_64")))]
        walk();
    }
}

/// musl's return from a handler has no unwind table, and on x86-64 LLVM's unwinder stops there.
#[cfg(all(target_env = "musl", target_arch = "x86_64"))]
mod musl {
    use super::Interrupted;
    use nix::libc;

    type Walk<'a> = &'a mut dyn FnMut();

    pub(super) fn call_above(interrupted: &Interrupted, mut walk: Walk<'_>) {
        extern "C" fn run(walk: &mut Walk<'_>) {
            walk();
        }
        // SAFETY: the kernel has saved the general registers, and they outlive the call.
        unsafe { bridge(&mut walk, run, &raw const (*interrupted.0.as_ptr()).uc_mcontext) }
    }

    /// Calls `run(walk)`. Its unwind table says that the registers of its caller are in `saved`.
    #[unsafe(naked)]
    unsafe extern "C" fn bridge(
        walk: &mut Walk<'_>,
        run: extern "C" fn(&mut Walk<'_>),
        saved: *const libc::mcontext_t,
    ) {
        std::arch::naked_asm!(
            ".cfi_startproc",
            ".cfi_signal_frame",
            "push rbx",
            "mov rbx, rdx",
            ".cfi_def_cfa rbx, 0",
            ".cfi_offset r12, 8 * {r12}",
            ".cfi_offset r13, 8 * {r13}",
            ".cfi_offset r14, 8 * {r14}",
            ".cfi_offset r15, 8 * {r15}",
            ".cfi_offset rbp, 8 * {rbp}",
            ".cfi_offset rbx, 8 * {rbx}",
            ".cfi_offset rsp, 8 * {rsp}",
            ".cfi_offset rip, 8 * {rip}",
            "call rsi",
            "pop rbx",
            "ret",
            ".cfi_endproc",
            r12 = const libc::REG_R12,
            r13 = const libc::REG_R13,
            r14 = const libc::REG_R14,
            r15 = const libc::REG_R15,
            rbp = const libc::REG_RBP,
            rbx = const libc::REG_RBX,
            rsp = const libc::REG_RSP,
            rip = const libc::REG_RIP,
        )
    }
}
