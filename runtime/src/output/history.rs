//! The newest lines of one worker.

use crate::line::{Line, OutputStream};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Collected output. It stays in the pieces it came in, since most of a flood is never looked at.
#[derive(Debug, Default)]
pub(super) struct OutputHistory {
    pieces: VecDeque<Piece>,
    weight: usize,
    /// How many lines there have been, those dropped included.
    count: u64,
    /// The lines for errors, which the errors of one crash share.
    tail: Option<Arc<[Line]>>,
}

#[derive(Debug)]
struct Piece {
    stamp: Stamp,
    stream: OutputStream,
    text: Box<str>,
    weight: usize,
}

/// Puts the lines of different workers in the order in which they were read.
pub(super) type Stamp = u64;

const MOST_KEPT: usize = 8 << 20;
/// An error may be one of thousands, so it does not get a copy of everything.
const LINES_IN_ERRORS: usize = 1000;

impl OutputHistory {
    pub(super) fn push(&mut self, stream: OutputStream, text: &str) {
        static CLOCK: AtomicU64 = AtomicU64::new(1);
        let lines = text.lines().count();
        // It counts for what it will take once it is asked for.
        let weight = text.len() + lines * size_of::<Line>();
        let stamp = CLOCK.fetch_add(1, Relaxed);
        (self.weight, self.count, self.tail) =
            (self.weight + weight, self.count + lines as u64, None);
        while let Some(oldest) = self.pieces.pop_front_if(|_| self.weight > MOST_KEPT) {
            self.weight -= oldest.weight;
        }
        self.pieces.push_back(Piece { stamp, stream, text: text.into(), weight });
    }

    /// The newest `most` lines, after one that says how many came before them, if any did.
    pub(super) fn newest(&self, worker: &str, most: usize) -> Vec<(Stamp, Line)> {
        let line = |stream, text: &str| Line { worker: worker.into(), stream, text: text.into() };
        let backwards = self.pieces.iter().rev().flat_map(|piece| {
            piece.text.lines().rev().map(|text| (piece.stamp, line(piece.stream, text)))
        });
        let mut lines: Vec<_> = backwards.take(most).collect();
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
