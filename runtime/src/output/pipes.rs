//! Reads a process's stdout and stderr into a sink, and pauses while the sink is full.

use super::mode::Output;
use crate::line::OutputStream;
use crate::monitor::Watch;
use crate::sys::{OutputPipe, Resource};
use crate::wire::{Frame, Kind};
use std::sync::Arc;
use std::{fmt, io};

/// The pipes of one process, and the sink that their lines go to.
pub(crate) struct OutputPipes {
    sink: Arc<dyn Sink>,
    watch: Watch,
    /// Stdout and stderr, or neither.
    pipes: Vec<(OutputPipe, Splitter)>,
    /// The bytes of log records since the sink was last asked whether it is full. `None` once the
    /// process has ended, when there is nothing left to pause.
    logged: Option<usize>,
    paused: bool,
    /// Whether a frame that is no record needs nothing from here.
    is_idle: bool,
}

/// Takes what a worker prints. No method blocks.
///
/// A link passes on everything printed before a reply or an exit, and only then reports that event.
pub(crate) trait Sink: fmt::Debug + Send + Sync {
    /// Takes one or more lines, each with its `\n`.
    fn print(&self, stream: OutputStream, text: &str);

    /// True if the worker's lines and records should be left unread for now, which slows it down.
    /// In that case `watch` is fired when it is time to ask again.
    fn is_full(&self, _watch: Watch) -> bool {
        false
    }

    /// True if no line is to hold text of two calls.
    fn separates_calls(&self) -> bool {
        false
    }

    /// Takes note that all which was printed before an answer has been passed on.
    fn end_call(&self) {}
}

/// A longer line is cut into pieces of this many bytes.
const LONGEST_LINE: usize = 1 << 20;
/// The bytes of records between two checks of the sink, so a flood of lines starves no record.
const LOG_BATCH_BYTES: usize = 64 << 10;

impl OutputPipes {
    /// Also gives the process's stdout and stderr, if `mode` captures them.
    pub(crate) fn open(
        sink: Arc<dyn Sink>,
        mode: Output,
        watch: Watch,
    ) -> io::Result<(Self, Option<[Resource; 2]>)> {
        let (mut pipes, mut streams) = (Vec::new(), None);
        let mut open = |stream| {
            let (ours, theirs) = OutputPipe::open(&watch.notifier()?)?;
            pipes.push((ours, Splitter::new(stream)));
            io::Result::Ok(theirs)
        };
        if mode.is_captured() {
            streams = Some([open(OutputStream::Stdout)?, open(OutputStream::Stderr)?]);
        }
        let is_idle = pipes.is_empty();
        Ok((Self { sink, watch, pipes, logged: Some(0), paused: false, is_idle }, streams))
    }

    /// Whether only a record has to be shown to [`Self::before_frame`].
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.is_idle
    }

    fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
        self.is_idle = !paused && self.pipes.is_empty();
    }

    /// Whether frames are to be left unread for now.
    #[inline]
    pub(crate) fn is_paused(&self) -> bool {
        self.paused
    }

    /// Passes on what was printed before `frame` was sent.
    #[inline]
    pub(crate) fn before_frame(&mut self, frame: &Frame) {
        if frame.kind.is_held() || frame.kind == Kind::Objects {
            return;
        } else if frame.kind != Kind::Log {
            // A caller that does not wait for the printer must not let the worker outrun it.
            if self.drain() && self.sink.is_full(self.watch) {
                self.set_paused(true);
            }
            if frame.kind.ends_call() && self.sink.separates_calls() {
                self.end_lines();
                self.sink.end_call();
            }
            return;
        }
        let Some(logged) = &mut self.logged else { return };
        *logged += frame.weight();
        if *logged > LOG_BATCH_BYTES {
            *logged = 0;
            self.set_paused(self.sink.is_full(self.watch));
        }
    }

    /// Reads what has come, unless the sink is full.
    pub(crate) fn on_event(&mut self) {
        if !self.sink.is_full(self.watch) {
            self.set_paused(false);
            self.drain();
        }
    }

    /// Passes on the rest, once the process has ended.
    pub(crate) fn finish(&mut self) {
        self.drain();
        self.end_lines();
        self.pipes.clear();
        self.logged = None;
        self.paused = false;
    }

    fn end_lines(&mut self) {
        for (_, splitter) in &mut self.pipes {
            splitter.finish(&*self.sink);
        }
    }

    /// True if there was anything to read.
    #[inline]
    fn drain(&mut self) -> bool {
        let mut has_read = false;
        for (pipe, splitter) in &mut self.pipes {
            let known = splitter.unfinished.len();
            if pipe.take_all(&mut splitter.unfinished) {
                self.watch.fire();
            }
            has_read |= splitter.unfinished.len() > known;
            splitter.split(known, &*self.sink);
        }
        has_read
    }
}

/// Finds the lines in a stream of bytes. A `\r` ends one too, so that a progress bar shows.
struct Splitter {
    stream: OutputStream,
    unfinished: Vec<u8>,
    /// True if the last line was ended by a `\r`, so that a `\n` would add nothing.
    is_after_return: bool,
}

impl Splitter {
    fn new(stream: OutputStream) -> Self {
        Self { stream, unfinished: Vec::new(), is_after_return: false }
    }

    /// Passes on the lines that are complete. The first `known` bytes have no line ending.
    fn split(&mut self, mut known: usize, sink: &dyn Sink) {
        loop {
            let window = &self.unfinished[..self.unfinished.len().min(LONGEST_LINE + 1)];
            let end =
                match window[known..].iter().rposition(|byte| b'\n' == *byte || b'\r' == *byte) {
                    Some(newline) => known + newline + 1,
                    None if window.len() <= LONGEST_LINE => break,
                    // Cut between characters. A UTF-8 character has at most three continuation bytes.
                    None => (LONGEST_LINE - 3..=LONGEST_LINE)
                        .rfind(|&at| window[at] & 0xC0 != 0x80)
                        .unwrap_or(LONGEST_LINE),
                };
            self.emit(end, sink);
            known = 0;
        }
        if self.unfinished.is_empty() {
            self.unfinished.shrink_to(128 << 10);
        }
    }

    fn finish(&mut self, sink: &dyn Sink) {
        if !self.unfinished.is_empty() {
            self.emit(self.unfinished.len(), sink);
        }
    }

    fn emit(&mut self, end: usize, sink: &dyn Sink) {
        let mut text = String::from_utf8_lossy(&self.unfinished[..end]);
        if !text.ends_with(['\n', '\r']) {
            text.to_mut().push('\n');
        }
        if self.is_after_return || text.contains('\r') {
            let mut lines = String::new();
            for piece in text.split_inclusive(['\n', '\r']) {
                let (line, ending) = piece.split_at(piece.len() - 1);
                if !line.is_empty() || (ending == "\n" && !self.is_after_return) {
                    lines.extend([line, "\n"]);
                }
                self.is_after_return = ending == "\r" && (self.is_after_return || !line.is_empty());
            }
            text = lines.into();
        }
        if !text.is_empty() {
            sink.print(self.stream, &text);
        }
        self.unfinished.drain(..end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Mutex;

    impl Sink for Mutex<String> {
        fn print(&self, _: OutputStream, text: &str) {
            assert!(text.ends_with('\n'));
            self.lock().unwrap().push_str(text);
        }
    }

    #[test]
    fn the_lines_do_not_depend_on_how_the_bytes_arrive() {
        let (longest, wide) = ("a".repeat(LONGEST_LINE), "€".repeat(LONGEST_LINE / 3));
        let input = format!("é\n\n{longest}\n{longest}b\n{wide}€€\nend");
        let expected = format!("é\n\n{longest}\n{longest}\nb\n{wide}\n€€\nend\n");
        assert_splits(&input, &expected, &[1021, 65_536, LONGEST_LINE + 5, usize::MAX]);
    }

    #[test]
    fn a_carriage_return_ends_a_line_and_makes_no_empty_one() {
        let input = "\r1%\r2%\r\r\ndos\r\n\r\n\nend\r";
        assert_splits(input, "1%\n2%\ndos\n\n\nend\n", &[1, 2, 3, 5, usize::MAX]);
    }

    fn assert_splits(input: &str, expected: &str, sizes: &[usize]) {
        for &size in sizes {
            let sink = Mutex::new(String::new());
            let mut splitter = Splitter::new(OutputStream::Stdout);
            for piece in input.as_bytes().chunks(size) {
                let known = splitter.unfinished.len();
                splitter.unfinished.extend(piece);
                splitter.split(known, &sink);
            }
            splitter.finish(&sink);
            assert!(sink.into_inner().unwrap() == expected, "in pieces of {size}");
        }
    }
}
