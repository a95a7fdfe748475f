//! Copies of the requests in flight, for another life to run those that this one never begins.

use crate::deadline::Deadline;
use crate::wire::{Cargo, Frame};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

#[derive(Default)]
pub(super) struct Copies {
    /// Oldest first. Short ones may stay for a while after their answer.
    list: VecDeque<RequestCopy>,
    /// How many of them are not short, and how many of those hold resources.
    shared: usize,
    with_resources: usize,
    /// Since when the worker has been working on the same request, by the count of its answers.
    progress: Option<(u64, Instant)>,
    /// The room of the last copy that was dropped.
    spare: Vec<u8>,
}

pub(crate) struct RequestCopy {
    /// The request's number, counted from 1.
    number: u64,
    pub(crate) frame: Frame,
    /// When it passes the `queue_timeout`.
    pub(crate) expiry: Deadline,
}

/// A longer frame is shared with its copy.
const LONGEST_COPIED: usize = 4096;
/// The least time between two looks at whether a call has begun.
const POLL: Duration = Duration::from_millis(1);
/// After a burst of more calls than this, their room is given back.
const MOST_KEPT: usize = 4096;

impl Copies {
    /// Copies `frame`, which is about to be sent as the request with this number.
    #[inline]
    pub(super) fn push(&mut self, number: u64, frame: &mut Frame, expiry: Deadline) {
        let packet = if frame.packet.extras.is_none() && frame.packet.bytes.len() <= LONGEST_COPIED
        {
            let mut bytes = std::mem::take(&mut self.spare);
            bytes.clone_from(&frame.packet.bytes);
            bytes.into()
        } else {
            self.shared += 1;
            self.with_resources += usize::from(has_resources(frame));
            frame.packet.share()
        };
        self.list.push_back(RequestCopy { number, frame: Frame { packet, ..*frame }, expiry });
    }

    /// Drops those of the first `answered` requests.
    #[inline]
    pub(super) fn drop_answered(&mut self, answered: u64) {
        while let Some(RequestCopy { frame, .. }) = self.pop_up_to(answered) {
            if frame.packet.extras.is_some() {
                self.shared -= 1;
                self.with_resources -= usize::from(has_resources(&frame));
            } else {
                self.spare = frame.packet.bytes;
            }
        }
        if self.list.capacity() > MOST_KEPT && self.list.is_empty() {
            self.list.shrink_to_fit();
        }
    }

    /// Drops all that it can, and gives the time at which to do so again.
    ///
    /// A copy keeps a pipe or a channel open, whose other end may wait for the worker to close it.
    /// Nothing tells that a call has begun, so this looks for that, ever less often.
    pub(super) fn tidy(&mut self, answered: u64, has_begun: impl Fn(u64) -> bool) -> Deadline {
        self.drop_answered(answered);
        let mut index = 0;
        while let Some(copy) =
            self.list.get(index).filter(|it| self.with_resources > 0 && has_begun(it.number))
        {
            if has_resources(&copy.frame) {
                self.list.remove(index);
                (self.shared, self.with_resources) = (self.shared - 1, self.with_resources - 1);
            } else {
                index += 1;
            }
        }
        self.progress.take_if(|(count, _)| *count != answered || self.with_resources == 0);
        if self.with_resources == 0 {
            return Deadline::Never;
        }
        let (_, since) = self.progress.get_or_insert_with(|| (answered, Instant::now()));
        Deadline::after(since.elapsed().max(POLL))
    }

    /// True if it matters little when [`Self::tidy`] is called.
    #[inline]
    pub(super) fn are_short(&self) -> bool {
        self.shared == 0 && self.list.len() <= MOST_KEPT
    }

    /// Takes the copy of a request, if it has one. They must be asked for in order.
    pub(super) fn take(&mut self, number: u64) -> Option<RequestCopy> {
        self.drop_answered(number - 1);
        self.pop_up_to(number)
    }

    #[inline]
    fn pop_up_to(&mut self, number: u64) -> Option<RequestCopy> {
        self.list.front().filter(|oldest| oldest.number <= number)?;
        self.list.pop_front()
    }
}

fn has_resources(frame: &Frame) -> bool {
    frame.packet.attachments().iter().any(|it| matches!(it.cargo, Cargo::Resource(_)))
}
