//! Carries a frame's attachments, which shared memory cannot hold or must not be trusted with.
//!
//! They go beside the ring, ahead of a chunk in it that has a [`Mark`] for each. Only the functions in a
//! request go through the ring itself: a worker that overwrites those harms nobody else.
//!
//! The system counts the resources in unread messages against one quota for all of a user's
//! processes. So none is left to wait there: the caller sends them only to a worker that has
//! nothing else to do, and a worker has the caller's monitor take them at once.

use super::buffers::{self, BufferTable, Mark};
use super::control::{ControlReader, no_room};
use super::region::{BUFFERS, Region};
use crate::sync::lock;
use crate::sys::report::Tag;
use crate::sys::{self, Control, QuotaWait};
use crate::wire::{Attachment, Cargo, Corruption, Fault, MAX_ATTACHMENTS};
use std::collections::VecDeque;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::task::Waker;

/// The attachments of frames on their way between two threads.
type Queue = Arc<Mutex<VecDeque<Vec<Attachment>>>>;

#[derive(Debug)]
pub(super) enum AttachmentSender {
    Caller(Control, Arc<BufferTable>),
    /// The waker is the doorbell of the caller's monitor.
    Worker(Control, Region, Waker),
    Thread(Queue),
}

#[derive(Debug)]
pub(super) enum AttachmentReceiver {
    Caller(ControlReader, Arc<BufferTable>),
    /// The vector holds the buffers that the worker keeps, by slot.
    Worker(ControlReader, Region, Vec<Option<Attachment>>),
    Thread(Queue),
}

/// The two ends of one direction between threads.
pub(super) fn between_threads() -> (AttachmentSender, AttachmentReceiver) {
    let queue = Queue::default();
    (AttachmentSender::Thread(queue.clone()), AttachmentReceiver::Thread(queue))
}

impl AttachmentSender {
    /// Whether the `attachments` can go through the ring, and need no marks.
    pub(super) fn may_use_ring(&self, attachments: &[Attachment]) -> bool {
        matches!(self, Self::Caller(..))
            && attachments.iter().all(|attachment| matches!(attachment.cargo, Cargo::None))
    }

    /// Decides how each attachment crosses. The marks must then be sent or [abandoned](Self::abandon).
    pub(super) fn mark(&self, attachments: &[Attachment], may_keep: bool, marks: &mut Vec<u8>) {
        let mark = |attachment| match self {
            Self::Caller(_, table) if may_keep => table.mark(attachment),
            Self::Worker(_, region, _) => buffers::pin(region, attachment),
            _ => Mark::Sent,
        };
        marks.clear();
        marks.extend(attachments.iter().map(mark).map(Mark::to_byte));
    }

    /// Whether [`Self::send`] would give the system resources to hold.
    pub(super) fn passes_resources(&self, attachments: &[Attachment], marks: &[u8]) -> bool {
        !matches!(self, Self::Thread(_))
            && unknown(attachments, marks)
                .any(|attachment| !matches!(attachment.cargo, Cargo::None))
    }

    /// Sends the attachments that the other side does not have. Gives `None` if the user's quota is full,
    /// and the send is to be tried again after [`QuotaWait::PAUSE`]. Only a caller gets that answer, since
    /// a worker may block until there is room.
    pub(super) fn send(
        &self,
        attachments: &[Attachment],
        marks: &[u8],
        quota: &mut QuotaWait,
    ) -> Option<io::Result<()>> {
        let pack = || Attachment::pack(&[Tag::Attachments as u8], unknown(attachments, marks));
        match self {
            Self::Thread(queue) => {
                lock(queue).push_back(attachments.to_vec());
                Some(Ok(()))
            }
            _ if unknown(attachments, marks).next().is_none() => Some(Ok(())),
            Self::Caller(control, table) => {
                let (bytes, resources) = pack();
                let sent = note_refusal(&table.region, control.send(&bytes, &resources));
                (!quota.should_retry(&sent)).then_some(sent)
            }
            Self::Worker(control, region, doorbell) => {
                let (bytes, resources) = pack();
                let sent = quota.repeat(|| note_refusal(region, control.send(&bytes, &resources)));
                if !resources.is_empty() {
                    doorbell.wake_by_ref();
                }
                Some(sent)
            }
        }
    }

    /// Has a caller's monitor look at the link.
    pub(super) fn call_monitor(&self) {
        if let Self::Caller(_, table) = self {
            table.attention.wake_by_ref();
        }
    }

    /// Undoes what [`Self::mark`] has noted, for attachments that could not be sent.
    pub(super) fn abandon(&self, marks: &[u8]) {
        match self {
            Self::Caller(_, table) => table.doubt(),
            Self::Worker(_, region, _) => {
                for slot in marks.iter().filter(|mark| !is_sent(**mark)) {
                    buffers::unpin(region, *slot);
                }
            }
            Self::Thread(_) => {}
        }
    }

    /// As [`BufferTable::flush`].
    pub(super) fn flush(&self, tell: impl FnMut(u8) -> bool) {
        if let Self::Caller(_, table) = self {
            table.flush(tell);
        }
    }
}

/// Keeps a wait for the quota from counting against the call's time limit.
fn note_refusal(region: &Region, sent: io::Result<()>) -> io::Result<()> {
    if sent.as_ref().is_err_and(sys::is_over_quota) {
        region.held_up.store(1, SeqCst);
    }
    sent
}

/// The attachments that the other side does not have yet.
fn unknown<'a>(all: &'a [Attachment], marks: &[u8]) -> impl Iterator<Item = &'a Attachment> {
    all.iter().zip(marks).filter(|(_, mark)| is_sent(**mark)).map(|(attachment, _)| attachment)
}

fn is_sent(mark: u8) -> bool {
    !matches!(Mark::from_byte(mark), Some(Mark::Known(_)))
}

impl AttachmentReceiver {
    /// The attachments whose `labels` have come through the ring.
    pub(super) fn receive_from_ring(&self, labels: &[u8]) -> Result<Vec<Attachment>, Corruption> {
        let Self::Worker(..) = self else { return Err(Corruption("a tag is wrong")) };
        Attachment::unpack(labels, Vec::new()).ok_or(Corruption("a function has a descriptor"))
    }

    /// The attachments that `marks` stand for, or the fault that takes their frame's place.
    pub(super) fn receive(
        &mut self,
        marks: &[u8],
    ) -> Result<Result<Vec<Attachment>, Fault>, Corruption> {
        const UNSENT: Corruption = Corruption("a message names attachments that were never sent");
        let sent = match self {
            _ if marks.len() > MAX_ATTACHMENTS => return Err(UNSENT),
            _ if !marks.iter().copied().any(is_sent) => Ok(Vec::new()),
            Self::Thread(queue) => return lock(queue).pop_front().map(Ok).ok_or(UNSENT),
            Self::Caller(control, _) | Self::Worker(control, ..) => {
                control.take_attachments().ok_or(UNSENT)?
            }
        };
        let mut sent = sent.map(Vec::into_iter);
        let mut attachments = Vec::with_capacity(marks.len());
        // This goes on after a loss, since each mark changes a slot or takes out a pin.
        for &byte in marks {
            let mark = Mark::from_byte(byte).ok_or(Corruption("a mark is unknown"))?;
            let next = match &mut sent {
                Ok(sent) if is_sent(byte) => Some(sent.next().ok_or(UNSENT)?),
                _ => None,
            };
            attachments.extend(self.resolve(mark, next)?);
        }
        if attachments.len() == marks.len() {
            return Ok(Ok(attachments));
        }
        if let Self::Worker(_, region, _) = self {
            region.lost_buffers.store(1, SeqCst);
        }
        Ok(Err(sent.err().unwrap_or_else(no_room)))
    }

    /// The attachment that `mark` stands for. `None` if it was lost on its way, now or earlier.
    fn resolve(
        &mut self,
        mark: Mark,
        sent: Option<Attachment>,
    ) -> Result<Option<Attachment>, Corruption> {
        const UNKNOWN: Corruption = Corruption("a message names a buffer that is unknown");
        Ok(match (self, mark) {
            // A worker in a sandbox could pin its own buffers here, where its limit would not count them.
            (Self::Caller(control, _), Mark::Sent) if control.screen.is_some() => sent,
            (Self::Caller(_, table), Mark::Sent) => {
                if let Some(attachment) = &sent {
                    table.note(attachment);
                }
                sent
            }
            (Self::Caller(_, table), Mark::Known(slot)) => {
                Some(table.take_pinned(slot).ok_or(UNKNOWN)?)
            }
            (Self::Worker(..), Mark::Sent) => sent,
            (Self::Worker(.., kept), Mark::Keep(slot)) => {
                kept.resize(BUFFERS, None);
                kept[usize::from(slot)].clone_from(&sent);
                sent
            }
            (Self::Worker(.., kept), Mark::Known(slot)) => {
                kept.get(usize::from(slot)).ok_or(UNKNOWN)?.clone()
            }
            _ => return Err(UNKNOWN),
        })
    }

    /// In the worker: drops the buffer that it has kept in `slot`.
    pub(super) fn forget(&mut self, slot: u16) -> Result<(), Corruption> {
        let Self::Worker(.., kept) = self else { return Err(Corruption("a tag is wrong")) };
        if let Some(buffer) = kept.get_mut(usize::from(slot)) {
            *buffer = None;
        }
        Ok(())
    }

    /// The reader of a worker process's reports.
    pub(super) fn control(&mut self) -> Option<&mut ControlReader> {
        if let Self::Caller(control, _) = self { Some(control) } else { None }
    }
}
