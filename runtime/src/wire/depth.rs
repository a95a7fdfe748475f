//! Bounds nesting, so that no value overflows a stack.

use super::error::{CodecError, Result};
use std::cell::Cell;

/// How deep the codec is in a value.
#[derive(Clone, Copy, Default)]
pub(super) struct Depth {
    steps: usize,
    /// Where the stack was when the value stopped being shallow.
    stack_mark: usize,
}

/// The steps that a sequence, map, tuple, struct or variant takes.
pub(super) const LEVEL: usize = 4;
/// The steps that an `Option` or a newtype takes. Few would call these levels, but they recurse.
pub(super) const WRAPPER: usize = 1;

/// Enough for a tree 128 deep whose nodes take two levels each, as a struct with a `Vec` does.
pub(super) const MAX_LEVELS: usize = 300;
const SHALLOW_LEVELS: usize = 8;

/// The most stack that a value may take, which is half of the thread's. In a debug build, a wide struct reaches
/// this before it reaches [`MAX_LEVELS`].
fn max_stack() -> usize {
    crate::sys::thread::stack_size() / 2
}

impl Depth {
    #[inline]
    pub(super) fn enter(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        if self.steps > SHALLOW_LEVELS * LEVEL { self.check() } else { Ok(()) }
    }

    #[inline]
    pub(super) fn leave(&mut self, steps: usize) {
        self.steps -= steps;
    }

    /// Whether one more level would need no check.
    #[inline]
    pub(super) fn is_shallow(&self) -> bool {
        self.steps + LEVEL <= SHALLOW_LEVELS * LEVEL
    }

    /// Gives `code` the depth at which an embedded value starts.
    ///
    /// Serde hides the depth of the codec around it, so values that are embedded in one another
    /// share one mark on the stack. The outermost starts with half of its stack spent, to leave
    /// room for the message that holds it.
    pub(super) fn embed<T>(code: impl FnOnce(Self) -> Result<T>) -> Result<T> {
        let outer = Restore(EMBEDDED.get());
        let stack_mark = (&raw const outer).addr() + max_stack() / 2;
        let mut depth = outer.0.unwrap_or(Self { steps: 0, stack_mark });
        depth.steps += LEVEL;
        depth.check()?;
        EMBEDDED.set(Some(depth));
        code(depth)
    }

    #[cold]
    #[inline(never)]
    fn check(&mut self) -> Result<()> {
        let local = 0u8;
        let here = (&raw const local).addr();
        if self.stack_mark == 0 {
            self.stack_mark = here;
        }
        if self.steps <= MAX_LEVELS * LEVEL && here.abs_diff(self.stack_mark) <= max_stack() {
            return Ok(());
        }
        Err(CodecError::too_large(format_args!(
            "its nesting is past the limit of {MAX_LEVELS} levels or {:.1} MiB of stack; \
             send a flat form of it, such as a `Vec` of nodes",
            max_stack() as f64 / f64::from(1 << 20)
        )))
    }
}

thread_local! {
    /// Where the embedded value in hand started.
    static EMBEDDED: Cell<Option<Depth>> = const { Cell::new(None) };
}

/// Puts [`EMBEDDED`] back, even after a panic.
struct Restore(Option<Depth>);

impl Drop for Restore {
    fn drop(&mut self) {
        EMBEDDED.set(self.0);
    }
}
