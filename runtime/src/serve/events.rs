//! The `tracing` subscriber of a worker process, which sends each event to the parent.

use crate::wire::{self, Field, Level, Record, Site, TRACING_LEVELS};
use std::fmt;
use tracing_core::field::{Field as Key, Visit};
use tracing_core::span::{self, Attributes, Id};
use tracing_core::{Dispatch, Event, LevelFilter, Metadata, Subscriber, dispatcher};

pub(super) fn forward(limit: Level) {
    if let Some(level) = TRACING_LEVELS.into_iter().take(limit.into()).next_back() {
        // A library's initializer may have installed a subscriber, which then stays.
        let _ = dispatcher::set_global_default(Dispatch::new(Forwarder(level.into())));
    }
}

struct Forwarder(LevelFilter);

impl Subscriber for Forwarder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        !metadata.is_span() && *metadata.level() <= self.0
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.0)
    }

    fn event(&self, event: &Event<'_>) {
        let metadata = event.metadata();
        let site = Site {
            level: wire::tracing_level(*metadata.level()),
            target: metadata.target().into(),
            module: metadata.module_path().map(Into::into),
            file: metadata.file().map(Into::into),
            line: metadata.line(),
            name: metadata.name().into(),
            fields: event.fields().map(|key| key.name().into()).collect(),
        };
        let mut values =
            Values { list: event.fields().map(|_| None).collect(), room: Record::ROOM };
        event.record(&mut values);
        super::logs::send(&Record::Event(site, values.list));
    }

    // No span is enabled, so there is nothing to keep track of.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

struct Values {
    list: Vec<Option<Field>>,
    room: usize,
}

impl Visit for Values {
    fn record_bool(&mut self, key: &Key, value: bool) {
        self.list[key.index()] = Some(Field::Bool(value));
    }

    fn record_i64(&mut self, key: &Key, value: i64) {
        self.list[key.index()] = Some(Field::Signed(value));
    }

    fn record_u64(&mut self, key: &Key, value: u64) {
        self.list[key.index()] = Some(Field::Unsigned(value));
    }

    fn record_f64(&mut self, key: &Key, value: f64) {
        self.list[key.index()] = Some(Field::Float(value));
    }

    fn record_str(&mut self, key: &Key, value: &str) {
        let text = Record::fit(format_args!("{value}"), &mut self.room);
        self.list[key.index()] = Some(Field::Text(text));
    }

    fn record_debug(&mut self, key: &Key, value: &dyn fmt::Debug) {
        let text = Record::fit(format_args!("{value:?}"), &mut self.room);
        self.list[key.index()] = Some(Field::Formatted(text));
    }
}
