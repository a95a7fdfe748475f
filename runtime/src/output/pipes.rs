//! Reads a process's stdout and stderr into a sink, and pauses while the sink is full.

use super::mode::Output;
use crate::deadline::Deadline;
use crate::line::OutputStream;
use crate::monitor::{POLL_INTERVAL, Watch};
use crate::sys::{OutputPipe, Resource};
use crate::wire::{Frame, Kind};
use std::sync::Arc;
use std::{fmt, io, mem};

/// The pipes of one process, and the sink that their lines go to.
pub(crate) struct OutputPipes {
    sink: Arc<dyn Sink>,
    watch: Watch,
    /// Stdout and stderr, or neither.
    streams: Option<[Captured; 2]>,
    /// How much has been read at a time since the monitor last came.
    traffic: Traffic,
    /// The bytes of log records since the sink was last asked whether it is full. `None` once the
    /// process has ended, when there is nothing left to pause.
    logged: Option<usize>,
    paused: bool,
    /// Whether a frame that is no record needs nothing from here.
    is_idle: bool,
}

/// One pipe, and what has been read from it.
struct Captured {
    pipe: OutputPipe,
    splitter: Splitter,
    /// If this is true, a write does not wake the monitor, which polls the pipe instead.
    is_muted: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Traffic {
    #[default]
    None,
    /// A few lines at a time. To wake the monitor for each would cost more than to print them.
    Trickle,
    /// So much that the worker might have to wait for room, unless the monitor comes at once.
    Burst,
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
/// To read more than this at a time is a burst.
const TRICKLE_BYTES: usize = 4 << 10;

impl OutputPipes {
    /// Also gives the process's stdout and stderr, if `mode` captures them.
    pub(crate) fn open(
        sink: Arc<dyn Sink>,
        mode: Output,
        watch: Watch,
    ) -> io::Result<(Self, Option<[Resource; 2]>)> {
        let mut pipes = Self {
            sink,
            watch,
            streams: None,
            traffic: Traffic::None,
            logged: Some(0),
            paused: false,
            is_idle: !mode.is_captured(),
        };
        if !mode.is_captured() {
            return Ok((pipes, None));
        }
        let (stdout, their_stdout) = Captured::open(OutputStream::Stdout, watch)?;
        let (stderr, their_stderr) = Captured::open(OutputStream::Stderr, watch)?;
        pipes.streams = Some([stdout, stderr]);
        Ok((pipes, Some([their_stdout, their_stderr])))
    }

    /// Whether only a record has to be shown to [`Self::before_frame`].
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.is_idle
    }

    fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
        self.is_idle = !paused && self.streams.is_none();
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
            self.moderate();
        }
    }

    /// Has the monitor poll the pipes while lines trickle in, and be woken by them at any other time.
    fn moderate(&mut self) {
        let is_trickle = mem::take(&mut self.traffic) == Traffic::Trickle;
        for stream in self.streams.iter_mut().flatten() {
            stream.set_muted(is_trickle);
            if stream.is_muted {
                self.watch.fire_at(Deadline::after(POLL_INTERVAL));
            }
        }
    }

    /// Passes on the rest, once the process has ended.
    pub(crate) fn finish(&mut self) {
        self.drain();
        self.end_lines();
        self.streams = None;
        self.logged = None;
        self.paused = false;
    }

    fn end_lines(&mut self) {
        for stream in self.streams.iter_mut().flatten() {
            stream.splitter.finish(&*self.sink);
        }
    }

    /// True if there was anything to read.
    #[inline]
    fn drain(&mut self) -> bool {
        let Some(streams) = &mut self.streams else { return false };
        let readable = OutputPipe::poll(streams.each_ref().map(|stream| &stream.pipe));
        let mut read = 0;
        for (Captured { pipe, splitter, .. }, is_readable) in streams.iter_mut().zip(readable) {
            if !is_readable {
                continue;
            }
            let known = splitter.unfinished.len();
            if pipe.take_all(&mut splitter.unfinished) {
                self.watch.fire();
            }
            read += splitter.unfinished.len() - known;
            splitter.split(known, &*self.sink);
        }
        self.traffic = self.traffic.max(match read {
            0 => Traffic::None,
            1..=TRICKLE_BYTES => Traffic::Trickle,
            _ => Traffic::Burst,
        });
        read > 0
    }
}

impl Captured {
    /// Also gives the end that the process writes to.
    fn open(stream: OutputStream, watch: Watch) -> io::Result<(Self, Resource)> {
        let (pipe, theirs) = OutputPipe::open(watch.notifier()?)?;
        Ok((Self { pipe, splitter: Splitter::new(stream), is_muted: false }, theirs))
    }

    /// It stays muted if the system refuses to watch it again.
    fn set_muted(&mut self, is_muted: bool) {
        if is_muted && !self.is_muted {
            self.pipe.mute();
            self.is_muted = true;
        } else if !is_muted && self.is_muted {
            self.is_muted = self.pipe.unmute().is_err();
        }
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
        let longest = "a".repeat(LONGEST_LINE);
        let wide = "€".repeat(LONGEST_LINE / 3);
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
