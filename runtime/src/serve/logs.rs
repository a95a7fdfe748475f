//! The logger of a worker process, which sends each record to the parent.

use crate::sys::ProcessLocal;
use crate::transport::Replies;
use crate::wire::{Field, Levels, Record, Site};
use log::kv;
use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::{Arc, OnceLock};

/// The way to the parent. A fork that used its origin's would corrupt the ring.
static REPLIES: ProcessLocal<OnceLock<Arc<Replies>>> = ProcessLocal::new();

/// Takes the place of the logger that `main` would have installed.
pub(super) fn forward(replies: &Arc<Replies>, levels: Levels) {
    REPLIES.get().get_or_init(|| replies.clone());
    set_levels(levels);
}

/// Takes on the parent's levels, if those have changed.
pub(super) fn follow(replies: &Replies) {
    if let Some(levels) = replies.take_new_levels() {
        set_levels(levels);
    }
}

/// Until the parent wants records, the worker is free to install a logger of its own, which then stays.
fn set_levels(levels: Levels) {
    static IS_INSTALLED: OnceLock<bool> = OnceLock::new();
    if levels.log > 0 {
        IS_INSTALLED.get_or_init(|| log::set_logger(&Forwarder).is_ok());
    }
    let limit = log::LevelFilter::iter().nth(levels.log.into());
    if let (Some(true), Some(limit)) = (IS_INSTALLED.get(), limit) {
        log::set_max_level(limit);
    }
    #[cfg(feature = "tracing")]
    super::events::set_level(levels.tracing);
}

/// The way to the parent. `None` unless this process is a worker.
pub(crate) fn replies_of_this_process() -> Option<&'static Replies> {
    REPLIES.peek()?.get().map(Arc::as_ref)
}

/// Returns once the record is where it outlasts this process. A fork that is no worker prints it to stderr.
pub(super) fn send(record: &Record<'_>) {
    match replies_of_this_process() {
        Some(replies) => {
            // If the transport has ended, the loop finds that too.
            let _ = replies.send(&mut record.to_frame());
            follow(replies);
        }
        None => _ = io::stderr().write_all(format!("{record}\n").as_bytes()),
    }
}

struct Forwarder;

impl log::Log for Forwarder {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &log::Record<'_>) {
        let mut room = Record::ROOM;
        let message = Record::fit(*record.args(), &mut room);
        let mut pairs = Pairs { keys: Vec::new(), values: Vec::new(), room };
        // Only a source of the user's own can fail, and what it gave before is still sent.
        let _ = record.key_values().visit(&mut pairs);
        let site = Site {
            level: record.level() as u8,
            target: record.target().into(),
            module: record.module_path().map(Into::into),
            file: record.file().map(Into::into),
            line: record.line(),
            name: "".into(),
            fields: pairs.keys,
        };
        send(&Record::Log(site, message, pairs.values));
    }

    fn flush(&self) {}
}

/// The keys and the values of one record, and the room that is left for their text.
struct Pairs {
    keys: Vec<Cow<'static, str>>,
    values: Vec<Field>,
    room: usize,
}

impl<'a> kv::VisitSource<'a> for Pairs {
    fn visit_pair(&mut self, key: kv::Key<'a>, value: kv::Value<'a>) -> Result<(), kv::Error> {
        let whole = value.to_u64().map(Field::Unsigned).or(value.to_i64().map(Field::Signed));
        let plain = whole.or(value.to_f64().map(Field::Float)).or(value.to_bool().map(Field::Bool));
        let text = || Field::Text(Record::fit(format_args!("{value}"), &mut self.room));
        self.values.push(plain.unwrap_or_else(text));
        self.keys.push(key.to_string().into());
        Ok(())
    }
}
