//! The logger of a worker process, which sends each record to the parent.

use crate::sys::Generation;
use crate::transport::Replies;
use crate::wire::{Record, Site};
use std::sync::{Arc, OnceLock};

/// The way to the parent, and the process that may use it. A fork would corrupt the ring.
static REPLIES: OnceLock<(Arc<Replies>, Generation)> = OnceLock::new();

/// Takes the place of the logger that `main` would have installed.
pub(super) fn forward(replies: &Arc<Replies>, limit: u8) {
    REPLIES.get_or_init(|| (replies.clone(), Generation::current()));
    let level = log::Level::iter().find(|level| *level as u8 == limit);
    // A library's initializer may have installed a logger, which then stays.
    if let Some(level) = level.filter(|_| log::set_logger(&Forwarder).is_ok()) {
        log::set_max_level(level.to_level_filter());
    }
}

/// Returns once the record is where it outlasts this process.
pub(super) fn send(record: &Record<'_>) {
    if let Some((replies, _)) = REPLIES.get().filter(|(_, owner)| owner.is_current()) {
        // If the transport has ended, the loop finds that too.
        let _ = replies.send(&mut record.to_frame());
    }
}

struct Forwarder;

impl log::Log for Forwarder {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &log::Record<'_>) {
        let site = Site {
            level: record.level() as u8,
            target: record.target().into(),
            module: record.module_path().map(Into::into),
            file: record.file().map(Into::into),
            line: record.line(),
            name: "".into(),
            fields: Vec::new(),
        };
        send(&Record::Log(site, Record::fit(*record.args(), &mut { Record::ROOM })));
    }

    fn flush(&self) {}
}
