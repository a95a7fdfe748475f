//! Keeps the newest lines that one worker has printed.

use crate::error::Error;
use crate::line::{Line, OutputStream};
use crate::sync::lock;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// Collected output. It is split into lines only on demand, since most of a flood is never read. A clone
/// shares the text, since an error that holds one may be one of thousands.
#[derive(Clone, Debug)]
pub(super) struct OutputHistory {
    pages: VecDeque<Page>,
    /// The sums over the pages.
    size: usize,
    lines: usize,
    /// How many lines there have been, those dropped included.
    count: u64,
    /// How many lines it gives at most.
    limit: usize,
}

/// The first `len` of some chunks, which are only ever added to.
#[derive(Clone, Debug, Default)]
struct Page {
    chunks: Arc<Mutex<Vec<Chunk>>>,
    len: usize,
    lines: usize,
    size: usize,
}

#[derive(Debug)]
struct Chunk {
    sequence: Sequence,
    stream: OutputStream,
    text: Arc<str>,
}

/// A process-wide counter that puts different workers' lines in the order in which they were read.
pub(super) type Sequence = u64;

const MAX_BYTES: usize = 8 << 20;
/// A page is full once it has this much.
const PAGE_BYTES: usize = 32 << 10;
const LINES_IN_ERRORS: usize = 1000;

impl OutputHistory {
    pub(super) fn new() -> Self {
        Self { pages: VecDeque::new(), size: 0, lines: 0, count: 0, limit: usize::MAX }
    }

    /// One that keeps only as much as an error carries.
    pub(super) fn for_errors() -> Self {
        Self { limit: LINES_IN_ERRORS, ..Self::new() }
    }

    pub(super) fn push(&mut self, stream: OutputStream, text: Arc<str>) {
        static NEXT_SEQUENCE: AtomicU64 = AtomicU64::new(1);
        let lines = text.lines().count();
        // Count the memory that the text will take once it is split into `Line`s.
        let size = text.len() + lines * size_of::<Line>();
        self.size += size;
        self.lines += lines;
        self.count += lines as u64;
        while let Some(oldest) = self.pages.front()
            && (self.size > MAX_BYTES || self.lines - oldest.lines >= self.limit)
        {
            self.size -= oldest.size;
            self.lines -= oldest.lines;
            self.pages.pop_front();
        }
        if self.pages.back().is_none_or(|page| page.size >= PAGE_BYTES) {
            self.pages.push_back(Page::default());
        }
        let page = self.pages.back_mut().expect("there is one by now");
        let sequence = NEXT_SEQUENCE.fetch_add(1, Relaxed);
        lock(&page.chunks).push(Chunk { sequence, stream, text });
        page.len += 1;
        page.lines += lines;
        page.size += size;
    }

    /// The newest lines, `most` of them at most, after a notice of how many came before, if any did.
    pub(super) fn lines(&self, worker: &str, most: usize) -> Vec<(Sequence, Line)> {
        let most = most.min(self.limit);
        let mut lines = Vec::new();
        for page in self.pages.iter().rev() {
            for chunk in lock(&page.chunks)[..page.len].iter().rev() {
                let line = |text: &str| {
                    let line =
                        Line { worker: worker.into(), stream: chunk.stream, text: text.into() };
                    (chunk.sequence, line)
                };
                lines.extend(chunk.text.lines().rev().take(most - lines.len()).map(line));
            }
        }
        let dropped = self.count - lines.len() as u64;
        if dropped > 0 {
            let text = format!("procworker dropped {dropped} earlier line(s)");
            lines.push((0, Line { worker: worker.into(), stream: OutputStream::Stderr, text }));
        }
        lines.reverse();
        lines
    }

    /// As [`Self::lines`], for one worker alone.
    pub(super) fn own_lines(&self, worker: &str, most: usize) -> Vec<Line> {
        self.lines(worker, most).into_iter().map(|(_, line)| line).collect()
    }

    /// Gives `error` the lines so far, unless it has its lines already.
    pub(super) fn attach_to(&self, error: Error, worker: &Arc<str>) -> Error {
        if error.has_output() {
            return error;
        }
        let history = self.clone();
        let worker = worker.clone();
        error.with_output(move |most| history.own_lines(&worker, most))
    }
}
