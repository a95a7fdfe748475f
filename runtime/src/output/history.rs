//! Keeps the newest lines that one worker has printed.

use crate::line::{Line, OutputStream};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Collected output. It is split into lines only on demand, since most of a flood is never read.
#[derive(Debug, Default)]
pub(super) struct OutputHistory {
    chunks: VecDeque<Chunk>,
    size: usize,
    /// How many lines there have been, those dropped included.
    count: u64,
    /// A cache of the lines that errors carry, so that the errors of one crash share them.
    tail: Option<Arc<[Line]>>,
}

#[derive(Debug)]
struct Chunk {
    sequence: Sequence,
    stream: OutputStream,
    text: Box<str>,
    size: usize,
}

/// A process-wide counter that puts different workers' lines in the order in which they were read.
pub(super) type Sequence = u64;

const MAX_BYTES: usize = 8 << 20;
/// An error may be one of thousands, so it does not get a copy of everything.
const LINES_IN_ERRORS: usize = 1000;

impl OutputHistory {
    pub(super) fn push(&mut self, stream: OutputStream, text: &str) {
        static NEXT_SEQUENCE: AtomicU64 = AtomicU64::new(1);
        let lines = text.lines().count();
        // Count the memory that the text will take once it is split into `Line`s.
        let size = text.len() + lines * size_of::<Line>();
        let sequence = NEXT_SEQUENCE.fetch_add(1, Relaxed);
        (self.size, self.count, self.tail) = (self.size + size, self.count + lines as u64, None);
        while self.size > MAX_BYTES
            && let Some(oldest) = self.chunks.pop_front()
        {
            self.size -= oldest.size;
        }
        self.chunks.push_back(Chunk { sequence, stream, text: text.into(), size });
    }

    /// The newest `limit` lines, preceded by a notice of how many were left out, if any were.
    pub(super) fn newest(&self, worker: &str, limit: usize) -> Vec<(Sequence, Line)> {
        let line = |stream, text: &str| Line { worker: worker.into(), stream, text: text.into() };
        let backwards = self.chunks.iter().rev().flat_map(|chunk| {
            chunk.text.lines().rev().map(|text| (chunk.sequence, line(chunk.stream, text)))
        });
        let mut lines: Vec<_> = backwards.take(limit).collect();
        let dropped = self.count - lines.len() as u64;
        if dropped > 0 {
            let notice = format!("procworker dropped {dropped} earlier line(s)");
            lines.push((0, line(OutputStream::Stderr, &notice)));
        }
        lines.reverse();
        lines
    }

    pub(super) fn tail(&mut self, worker: &str) -> Arc<[Line]> {
        let tail = self.tail.take().unwrap_or_else(|| {
            self.newest(worker, LINES_IN_ERRORS).into_iter().map(|(_, line)| line).collect()
        });
        self.tail.insert(tail).clone()
    }
}
