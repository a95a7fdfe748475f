//! Makes what a worker in a sandbox says fit to be shown: its faults, its stacks, its records and its output.
//!
//! All of it is bounded, and has no character that gives orders to a terminal.

use crate::error::ErrorKind;
use crate::line::OutputStream;
use crate::monitor::Watch;
use crate::output::Sink;
use crate::sync::lock;
use crate::sys::ProcessLocal;
use crate::text::{Lines, OneLine, prefix};
use crate::transport::SLACK;
use crate::wire::{Fault, Field, Frame, Levels, Record, Site};
use std::borrow::Cow;
use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, Mutex};

/// Comes before each target and module, so that no record passes for one of the parent's.
const MARK: &str = "sandboxed::";
/// The longest name in a record, in bytes.
const LONGEST_NAME: usize = 128;
const MOST_FIELDS: usize = 32;
/// With all of its text escaped, a record of this length still fits in a frame.
const LONGEST_RECORD: usize = 128 << 10;
/// `tracing` frees no call site, so all sandboxes together get only so many.
const MOST_SITES: usize = 1024;

/// The fault in the `bytes` of an answer. A worker may not claim that it has died or timed out. It may claim
/// that a call was refused only if that call `was_withdrawn`. `program` is the worker's executable, if that is not
/// ours.
pub(super) fn answer(bytes: &[u8], was_withdrawn: bool, program: Option<&Path>) -> Fault {
    use ErrorKind::*;
    let theirs = Fault::from_bytes(&bytes[..bytes.len().min(SLACK)]);
    let kind = match theirs.kind {
        Panicked | Codec | TooLarge | Config | Protocol | Spawn => theirs.kind,
        Busy | Cancelled if was_withdrawn => theirs.kind,
        _ => Failed,
    };
    text_of(theirs, kind, program)
}

/// As [`answer`], for the fault of an exit, which may come from the worker's last reports.
pub(super) fn exit(theirs: Fault, program: Option<&Path>) -> Fault {
    use ErrorKind::*;
    let kind = if matches!(theirs.kind, Panicked | Protocol | Spawn) { theirs.kind } else { Died };
    text_of(theirs, kind, program)
}

fn text_of(fault: Fault, kind: ErrorKind, program: Option<&Path>) -> Fault {
    Fault {
        value: fault.value.filter(|value| value.is_possible()),
        stack: fault.stack.and_then(|stack| stack.vetted(program)),
        ..Fault::new(kind, Lines(prefix(&fault.cause, Fault::MAX_CAUSE)).to_string())
    }
}

/// The frame to pass on for the `bytes` of a record.
pub(super) fn record(bytes: &[u8], levels: Levels) -> Frame {
    if bytes.len() > LONGEST_RECORD {
        return notice(format!("procworker dropped a record of {} bytes", bytes.len()), levels);
    }
    let Ok(record) = postcard::from_bytes(bytes) else {
        return notice("procworker dropped a record that it could not read".into(), levels);
    };
    let record = match record {
        Record::Log(theirs, message, mut values) => {
            values.truncate(MOST_FIELDS);
            Record::Log(
                site(theirs),
                OneLine(&message).to_string(),
                values.into_iter().map(field).collect(),
            )
        }
        Record::Event(theirs, values) => {
            let values = values.into_iter().take(MOST_FIELDS).map(|value| value.map(field));
            event(site(theirs), values.collect())
        }
    };
    record.to_frame()
}

/// The record which tells that a system call was refused.
pub(super) fn refusal(call: &str, levels: Levels) -> Frame {
    let message = format!("its sandbox has refused the system call `{call}`; see `allow_syscalls`");
    notice(message, levels)
}

/// A warning of our own, for whichever of `log` and `tracing` is on.
fn notice(message: String, levels: Levels) -> Frame {
    let level = log::Level::Warn as u8;
    let record = if levels.log == 0 && levels.tracing > 0 {
        plain_event(level, "procworker", message)
    } else {
        Record::Log(Site::bare(level, "procworker"), message, Vec::new())
    };
    record.to_frame()
}

fn site(site: Site<'_>) -> Site<'static> {
    let plain = |text: &str| Cow::from(OneLine(prefix(text, LONGEST_NAME)).to_string());
    let marked = |text: &str| Cow::from(format!("{MARK}{}", plain(text)));
    // Subscribers find the worker's name under the key `procworker`, and take a `log` record's target from the
    // keys that begin with `log.`. So a worker must not be able to set either.
    let is_ours = |key: &str| key == "procworker" || key.starts_with("log.");
    let key = |key: &Cow<'_, str>| if is_ours(key) { marked(key) } else { plain(key) };
    Site {
        level: site.level,
        target: marked(&site.target),
        module: site.module.as_deref().map(marked),
        file: site.file.as_deref().map(plain),
        line: site.line,
        name: plain(&site.name),
        fields: site.fields.iter().take(MOST_FIELDS).map(key).collect(),
    }
}

fn field(field: Field) -> Field {
    match field {
        Field::Text(text) => Field::Text(OneLine(&text).to_string()),
        Field::Formatted(text) => Field::Formatted(OneLine(&text).to_string()),
        number => number,
    }
}

/// Once there is no room for another site, an event becomes one line of text.
fn event(site: Site<'static>, values: Vec<Option<Field>>) -> Record<'static> {
    static SITES: ProcessLocal<Mutex<HashSet<Site<'static>>>> = ProcessLocal::new();
    let mut sites = lock(SITES.get());
    if sites.len() < MOST_SITES && !sites.contains(&site) {
        sites.insert(site.clone());
    }
    if sites.contains(&site) {
        return Record::Event(site, values);
    }
    plain_event(site.level, MARK, Record::Event(site, values).to_string())
}

fn plain_event(level: u8, target: &'static str, message: String) -> Record<'static> {
    let site = Site { fields: vec!["message".into()], ..Site::bare(level, target) };
    Record::Event(site, vec![Some(Field::Formatted(message))])
}

/// Passes lines on with their control characters escaped.
#[derive(Debug)]
pub(in crate::launch) struct Escaping(pub(in crate::launch) Arc<dyn Sink>);

impl Sink for Escaping {
    fn print(&self, stream: OutputStream, text: &str) {
        self.0.print(stream, &Lines(text).to_string());
    }

    fn is_full(&self, watch: Watch) -> bool {
        self.0.is_full(watch)
    }

    fn separates_calls(&self) -> bool {
        self.0.separates_calls()
    }

    fn end_call(&self) {
        self.0.end_call();
    }
}
