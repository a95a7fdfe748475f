//! A thread's stack: noted cheaply where it is, and given its symbols later, in any process.

use super::Build;
use super::code::{Code, ours};
use super::imp::image;
use super::report::MAX_LEN;
use super::unwinder;
use crate::text::{Lines, prefix};
use serde::{Deserialize, Serialize};
use std::fmt::{self, Write};
use std::path::Path;
use std::sync::OnceLock;

/// A stack on its way from a worker to an error.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stack {
    /// What [`write_frames`] wrote. Only a process of the same build can render it.
    Raw(String),
    /// Ready to be read.
    Text(String),
}

/// The program that has noted a raw stack. It is on the first line, unless it has the default [`Build`].
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Source {
    pub(super) file: u64,
    /// Tells nearly any two builds of that file apart.
    pub(super) code_size: usize,
}

impl Source {
    pub(super) fn own() -> Self {
        Self { file: Build::own().file, code_size: ours().code.len() }
    }

    pub(super) fn of(raw: &str) -> Self {
        let read = || {
            let (file, size) = raw.lines().next()?.strip_prefix("program ")?.split_once(' ')?;
            Some(Self { file: file.parse().ok()?, code_size: size.parse().ok()? })
        };
        read().unwrap_or_default()
    }

    /// Whether this process can make sense of the addresses.
    pub(super) fn is_ours(self) -> bool {
        self.file == Build::own().file
    }

    fn write_own(out: &mut dyn Write) {
        let Self { file, code_size } = Self::own();
        if file != 0 {
            let _ = writeln!(out, "program {file} {code_size}");
        }
    }
}

/// Writes the frames of the interpreted code that this thread runs into a buffer, as text, and gives their length.
/// It is called in signal handlers.
pub type InterpreterStack = fn(&mut [u8]) -> usize;

static INTERPRETER: OnceLock<InterpreterStack> = OnceLock::new();
/// Begins each line of a raw stack that an interpreter has written.
pub(super) const INTERPRETED: char = '|';

/// Has each stack of this process begin with what `stack` writes.
pub(crate) fn note_interpreter(stack: InterpreterStack) {
    let _ = INTERPRETER.set(stack);
}

/// Writes what comes before the frames.
fn write_head(out: &mut dyn Write) {
    Source::write_own(out);
    let Some(interpreter) = INTERPRETER.get() else { return };
    let mut buffer = [0; MAX_LEN / 2];
    let len = interpreter(&mut buffer);
    for line in buffer[..len].utf8_chunks().flat_map(|chunk| chunk.valid().lines()) {
        let _ = writeln!(out, "{INTERPRETED}{line}");
    }
}

pub(super) const MAX_FRAMES: usize = 100;
/// The last line of a raw stack that had more frames than were noted.
pub(super) const CUT_SHORT: &str = "more\n";

/// Writes the stack of this thread. With `first`, it begins with the frame at that address.
///
/// It does not allocate. On some systems it takes the lock on the loader's list of libraries.
pub(super) fn write_from(out: &mut dyn Write, first: Option<usize>) {
    let mut addresses = [0; MAX_FRAMES];
    let mut count = 0;
    let mut found = false;
    unwinder::walk(|address| {
        if !found && first == Some(address) {
            count = 0;
            found = true;
        }
        addresses[count] = address;
        count += 1;
        count < MAX_FRAMES
    });
    // The unwinder gives no frame for code that has no unwind table, such as musl's own.
    if let Some(first) = first.filter(|_| !found) {
        addresses[0] = first;
        count = 1;
        found = true;
    }
    write_frames(out, &addresses[..count], found);
}

/// Writes a line for each frame: `offset TAB library TAB nearest symbol`. All are return addresses,
/// but for the first of a thread that `was_interrupted`.
pub(super) fn write_frames(out: &mut dyn Write, addresses: &[usize], was_interrupted: bool) {
    write_head(out);
    for (index, &address) in addresses.iter().enumerate().filter(|(_, at)| **at != 0) {
        // Lookups step back from a return address into the call. An interrupted one is exact.
        let _ = write_frame(out, address + usize::from(index == 0 && was_interrupted));
    }
    if addresses.len() == MAX_FRAMES {
        let _ = out.write_str(CUT_SHORT);
    }
}

/// Writes a stack of which only the interrupted `address` is known, which lies in `image`.
#[cfg(unix)]
pub(super) fn write_innermost(out: &mut dyn Write, address: usize, image: &super::code::Image) {
    let offset = (address + 1).wrapping_sub(image.base);
    let library = image.path.to_str().unwrap_or("?");
    write_head(out);
    let _ = write!(out, "{offset:x}\t{library}\t\n{CUT_SHORT}");
}

fn write_frame(out: &mut dyn Write, address: usize) -> fmt::Result {
    let code = Code::of(std::ptr::without_provenance(address));
    if code.is_portable() {
        return writeln!(out, "{:x}\t\t", code.0);
    }
    image::describe(address, |base, library, symbol| {
        let library = library.unwrap_or("?");
        let symbol = symbol.unwrap_or("");
        // An image that lies below the address that it was linked for has a negative base.
        writeln!(out, "{:x}\t{library}\t{symbol}", address.wrapping_sub(base))
    })
}

impl Stack {
    pub(crate) fn current() -> Self {
        let mut raw = String::new();
        write_from(&mut raw, None);
        Self::Raw(raw)
    }

    /// What may be shown of one that has come from a sandbox, whose `program` may be another than this one.
    /// `None` if no such worker could have noted it.
    pub(crate) fn vetted(self, program: Option<&Path>) -> Option<Self> {
        let Self::Raw(raw) = self else { return None };
        // To render it runs the program that it names.
        let source = Source::of(&raw);
        let is_its_own = match program {
            Some(program) => super::symbolizer::is_for(source.file, program),
            None => source.is_ours(),
        };
        let lines = prefix(&raw, 2 * MAX_LEN).split_inclusive('\n').take(MAX_FRAMES + 2);
        is_its_own.then(|| Self::Raw(Lines(&String::from_iter(lines)).to_string()))
    }

    /// Whether Rust was giving up on a failed allocation. It looks up no symbol.
    pub(crate) fn shows_failed_allocation(&self) -> bool {
        /// The function does nothing but call the handler, so its one return address is this near.
        const REACH: u64 = 32;
        let Self::Raw(raw) = self else { return false };
        if !Source::of(raw).is_ours() {
            return false;
        }
        let start = Code::of(std::alloc::handle_alloc_error as *const ()).0;
        let offset = |line: &str| u64::from_str_radix(line.strip_suffix("\t\t")?, 16).ok();
        raw.lines().filter_map(offset).any(|at| (1..=REACH).contains(&at.wrapping_sub(start)))
    }
}

/// Room for a raw stack that needs no allocation. It fits in one report to the parent.
pub(super) struct StackText {
    bytes: [u8; MAX_LEN],
    len: usize,
}

impl StackText {
    pub(super) const fn new() -> Self {
        Self { bytes: [0; MAX_LEN], len: 0 }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    #[cfg(unix)]
    pub(super) fn clear(&mut self) {
        self.len = 0;
    }
}

impl Write for StackText {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = self.bytes.get_mut(self.len..self.len + text.len()).ok_or(fmt::Error)?;
        room.copy_from_slice(text.as_bytes());
        self.len += text.len();
        Ok(())
    }
}
