//! Keeps the newest lines that one worker has printed.

use crate::line::{Line, OutputStream};
use crate::sync::lock;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// Collected output. It is split into lines only on demand, since most of a flood is never read.
#[derive(Debug, Default)]
pub(super) struct OutputHistory {
    pages: VecDeque<Page>,
    size: usize,
    /// How many lines there have been, those dropped included.
    count: u64,
    /// How many lives the worker has begun.
    life: u32,
}

/// The newest lines as they were at one moment. It shares them with the history, since an error may
/// be one of thousands.
pub(super) struct Tail {
    /// The newest first.
    pages: Vec<Page>,
    count: u64,
    life: u32,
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
    life: u32,
    stream: OutputStream,
    text: Box<str>,
}

/// A process-wide counter that puts different workers' lines in the order in which they were read.
pub(super) type Sequence = u64;

const MAX_BYTES: usize = 8 << 20;
/// A page is full once it has this much.
const PAGE_BYTES: usize = 32 << 10;
const LINES_IN_ERRORS: usize = 1000;

impl OutputHistory {
    pub(super) fn begin_life(&mut self) {
        self.life += 1;
    }

    pub(super) fn push(&mut self, stream: OutputStream, text: &str) {
        static NEXT_SEQUENCE: AtomicU64 = AtomicU64::new(1);
        let lines = text.lines().count();
        // Count the memory that the text will take once it is split into `Line`s.
        let size = text.len() + lines * size_of::<Line>();
        (self.size, self.count) = (self.size + size, self.count + lines as u64);
        while self.size > MAX_BYTES
            && let Some(oldest) = self.pages.pop_front()
        {
            self.size -= oldest.size;
        }
        if self.pages.back().is_none_or(|page| page.size >= PAGE_BYTES) {
            self.pages.push_back(Page::default());
        }
        let page = self.pages.back_mut().expect("there is one by now");
        let sequence = NEXT_SEQUENCE.fetch_add(1, Relaxed);
        lock(&page.chunks).push(Chunk { sequence, life: self.life, stream, text: text.into() });
        (page.len, page.lines, page.size) = (page.len + 1, page.lines + lines, page.size + size);
    }

    /// All that is kept, preceded by a notice of how many lines were dropped, if any were.
    pub(super) fn lines(&self, worker: &str) -> Vec<(Sequence, Line)> {
        newest(self.pages.iter().rev(), self.count, worker, usize::MAX, None)
    }

    pub(super) fn tail(&self) -> Tail {
        let mut lines = 0;
        let is_needed = |page: &&Page| {
            lines += page.lines;
            lines - page.lines < LINES_IN_ERRORS
        };
        let pages = self.pages.iter().rev().take_while(is_needed).cloned().collect();
        Tail { pages, count: self.count, life: self.life }
    }
}

impl Tail {
    /// The newest `limit` lines, after a notice for those before them. Those of earlier lives say so
    /// in the worker's name.
    pub(super) fn lines(&self, worker: &str, limit: usize) -> Vec<Line> {
        let limit = limit.min(LINES_IN_ERRORS);
        let lines = newest(self.pages.iter(), self.count, worker, limit, Some(self.life));
        lines.into_iter().map(|(_, line)| line).collect()
    }
}

/// The last `limit` of `count` lines, from `pages` that come newest first. Earlier lives are
/// marked if the present `life` is given.
fn newest<'a>(
    pages: impl Iterator<Item = &'a Page>,
    count: u64,
    worker: &str,
    limit: usize,
    life: Option<u32>,
) -> Vec<(Sequence, Line)> {
    let mut lines = Vec::new();
    for page in pages {
        for chunk in lock(&page.chunks)[..page.len].iter().rev() {
            let line = |text: &str| {
                let worker = match life {
                    Some(life) if chunk.life < life => {
                        format!("{worker} before restart {}", chunk.life)
                    }
                    _ => worker.into(),
                };
                (chunk.sequence, Line { worker, stream: chunk.stream, text: text.into() })
            };
            lines.extend(chunk.text.lines().rev().take(limit - lines.len()).map(line));
        }
    }
    let dropped = count - lines.len() as u64;
    if dropped > 0 {
        let text = format!("procworker dropped {dropped} earlier line(s)");
        lines.push((0, Line { worker: worker.into(), stream: OutputStream::Stderr, text }));
    }
    lines.reverse();
    lines
}
