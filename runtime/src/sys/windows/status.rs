//! What a process's exit code means. That of a crash is the code of its exception.

use crate::sys::{Cause, Ending};

/// How a child ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Status {
    pub(super) code: u32,
    /// Its memory limit had just refused it an allocation.
    pub(super) was_refused: bool,
}

/// The code of a process that we kill: `STATUS_FATAL_APP_EXIT`, marked as a program's own.
pub(super) const KILLED: u32 = 0x6000_0015;
/// `STATUS_STACK_BUFFER_OVERRUN`, which every quick abort ends with, whatever its reason.
pub(super) const ABORTED: u32 = 0xC000_0409;
pub(super) const STACK_OVERFLOW: u32 = 0xC000_00FD;

/// What a worker knows of its own crash.
#[derive(Clone, Copy, Debug)]
pub(super) struct Crash {
    pub(super) code: u32,
    pub(super) panicking: bool,
    /// The last call to fail on the crashing thread failed for lack of memory.
    pub(super) out_of_memory: bool,
}

impl Crash {
    pub(super) fn to_bytes(self) -> [u8; 6] {
        let [a, b, c, d] = self.code.to_le_bytes();
        [a, b, c, d, self.panicking.into(), self.out_of_memory.into()]
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let [code @ .., panicking, out_of_memory] = <[u8; 6]>::try_from(bytes).ok()?;
        let code = u32::from_le_bytes(code);
        Some(Self { code, panicking: panicking == 1, out_of_memory: out_of_memory == 1 })
    }
}

impl Status {
    /// `crash` is the body of the worker's `Tag::Crash`, if it sent one.
    pub(crate) fn explain(self, crash: Option<&[u8]>) -> Ending {
        let unreported = Crash { code: self.code, panicking: false, out_of_memory: false };
        let Crash { code, panicking, out_of_memory } =
            crash.and_then(Crash::from_bytes).unwrap_or(unreported);
        let (cause, text) = match code {
            KILLED => (Cause::Kill, "killed".into()),
            ABORTED => (Cause::Abort, "aborted (0xc0000409)".into()),
            STACK_OVERFLOW => {
                (Cause::StackOverflow, "stack overflow (STATUS_STACK_OVERFLOW)".into())
            }
            _ => (Cause::Other, describe(code)),
        };
        let out_of_memory = out_of_memory || (self.was_refused && cause != Cause::Kill);
        let exit_code = Some(code.cast_signed());
        Ending {
            text,
            cause,
            signal: None,
            exit_code,
            panicking,
            out_of_memory,
            is_unreported_fault: false,
            may_be_overflow: false,
        }
    }
}

fn describe(code: u32) -> String {
    let (name, meaning) = match code {
        0x8000_0002 => ("DATATYPE_MISALIGNMENT", "misaligned access"),
        0x8000_0003 => ("BREAKPOINT", "breakpoint"),
        0xC000_0005 => ("ACCESS_VIOLATION", "invalid memory access"),
        0xC000_0006 => ("IN_PAGE_ERROR", "access to memory that is not backed"),
        0xC000_0017 => ("NO_MEMORY", "out of memory"),
        0xC000_001D => ("ILLEGAL_INSTRUCTION", "illegal instruction"),
        0xC000_0094 => ("INTEGER_DIVIDE_BY_ZERO", "arithmetic fault"),
        0xC000_0095 => ("INTEGER_OVERFLOW", "arithmetic fault"),
        0xC000_0096 => ("PRIVILEGED_INSTRUCTION", "illegal instruction"),
        0xC000_0135 => ("DLL_NOT_FOUND", "a library is missing; check `PATH`"),
        0xC000_013A => ("CONTROL_C_EXIT", "told to end"),
        0xC000_0142 => ("DLL_INIT_FAILED", "a library failed to start"),
        0xC000_0374 => ("HEAP_CORRUPTION", "the heap was overwritten"),
        0xE06D_7363 => return "a C++ exception that nothing caught".into(),
        0xC000_0000..0xF000_0000 => return format!("exception {code:#x}"),
        _ => return format!("exit code {}", code.cast_signed()),
    };
    format!("STATUS_{name} ({meaning})")
}
