//! The `tracing` subscriber of a worker process, which sends each event to the parent.
//!
//! Spans are not sent. An event has the fields of the spans that it lies in, after its own.

use crate::sync::lock;
use crate::wire::{self, Field, Level, Record, Site, TRACING_LEVELS};
use slab::Slab;
use std::cell::RefCell;
use std::fmt;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Mutex, Once};
use tracing_core::field::{Field as Key, Visit};
use tracing_core::span::{self, Attributes, Current, Id};
use tracing_core::{Dispatch, Event, LevelFilter, Metadata, Subscriber, callsite, dispatcher};

/// The most verbose events that the parent wants.
static LIMIT: AtomicU8 = AtomicU8::new(0);

/// Until the parent wants events, the worker is free to install a subscriber of its own, which then stays.
pub(super) fn set_level(limit: Level) {
    static INSTALL: Once = Once::new();
    if LIMIT.swap(limit, Relaxed) == limit {
        return;
    }
    INSTALL.call_once(|| {
        let _ = dispatcher::set_global_default(Dispatch::new(Forwarder::default()));
    });
    callsite::rebuild_interest_cache();
}

fn limit() -> LevelFilter {
    TRACING_LEVELS.into_iter().take(LIMIT.load(Relaxed).into()).next_back().into()
}

#[derive(Default)]
struct Forwarder {
    /// A span's id is its key plus one.
    spans: Mutex<Slab<OpenSpan>>,
}

struct OpenSpan {
    metadata: &'static Metadata<'static>,
    values: Vec<Option<Field>>,
    parent: Option<usize>,
    /// How many handles, children and threads inside it keep the span open.
    references: usize,
}

thread_local! {
    /// The spans that this thread is in, the innermost last.
    static ENTERED: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

/// The text of one span's fields is cut to this, since each event repeats it.
const SPAN_ROOM: usize = 16 << 10;

impl Subscriber for Forwarder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= limit()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(limit())
    }

    fn event(&self, event: &Event<'_>) {
        let metadata = event.metadata();
        let mut site = Site {
            level: wire::tracing_level(*metadata.level()),
            target: metadata.target().into(),
            module: metadata.module_path().map(Into::into),
            file: metadata.file().map(Into::into),
            line: metadata.line(),
            name: metadata.name().into(),
            fields: event.fields().map(|key| key.name().into()).collect(),
        };
        let mut values = Values::of(metadata, Record::ROOM, |values| event.record(values));
        let spans = lock(&self.spans);
        let innermost =
            parent(event.parent(), event.is_contextual()).and_then(|key| spans.get(key));
        for span in std::iter::successors(innermost, |span| spans.get(span.parent?)) {
            for (key, value) in span.metadata.fields().iter().zip(&span.values) {
                if value.is_some() && !site.fields.iter().any(|name| name == key.name()) {
                    site.fields.push(key.name().into());
                    values.push(value.clone());
                }
            }
        }
        drop(spans);
        super::logs::send(&Record::Event(site, values));
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let metadata = span.metadata();
        let values = Values::of(metadata, SPAN_ROOM, |values| span.record(values));
        let mut spans = lock(&self.spans);
        let parent = parent(span.parent(), span.is_contextual()).filter(|key| spans.contains(*key));
        if let Some(parent) = parent {
            spans[parent].references += 1;
        }
        id(spans.insert(OpenSpan { metadata, values, parent, references: 1 }))
    }

    fn record(&self, id: &Id, record: &span::Record<'_>) {
        let Some(metadata) = lock(&self.spans).get(key(id)).map(|span| span.metadata) else {
            return;
        };
        // Formatting runs the user's code, so it happens with no lock held.
        let values = Values::of(metadata, SPAN_ROOM, |values| record.record(values));
        if let Some(span) = lock(&self.spans).get_mut(key(id)) {
            for (old, new) in span.values.iter_mut().zip(values) {
                if new.is_some() {
                    *old = new;
                }
            }
        }
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, id: &Id) {
        let _ = ENTERED.try_with(|entered| entered.borrow_mut().push(key(&self.clone_span(id))));
    }

    fn exit(&self, id: &Id) {
        let leave = |entered: &RefCell<Vec<usize>>| {
            let index = entered.borrow().iter().rposition(|entered| *entered == key(id))?;
            Some(entered.borrow_mut().remove(index))
        };
        if let Ok(Some(_)) = ENTERED.try_with(leave) {
            self.try_close(id.clone());
        }
    }

    fn current_span(&self) -> Current {
        let current = |key| Some(Current::new(id(key), lock(&self.spans).get(key)?.metadata));
        innermost_entered().and_then(current).unwrap_or_else(Current::none)
    }

    fn clone_span(&self, id: &Id) -> Id {
        if let Some(span) = lock(&self.spans).get_mut(key(id)) {
            span.references += 1;
        }
        id.clone()
    }

    fn try_close(&self, id: Id) -> bool {
        let mut spans = lock(&self.spans);
        // A span that closes gives up its reference to its parent, which may close in turn.
        let mut next = Some(key(&id));
        while let Some(key) = next.take().filter(|key| spans.contains(*key)) {
            spans[key].references -= 1;
            if spans[key].references == 0 {
                next = spans.remove(key).parent;
            }
        }
        !spans.contains(key(&id))
    }
}

fn key(id: &Id) -> usize {
    id.into_u64() as usize - 1
}

fn id(key: usize) -> Id {
    Id::from_u64(key as u64 + 1)
}

/// The span that a new span or event lies in.
fn parent(explicit: Option<&Id>, is_contextual: bool) -> Option<usize> {
    if is_contextual { innermost_entered() } else { explicit.map(key) }
}

/// The span that this thread has entered last, and has not left.
fn innermost_entered() -> Option<usize> {
    ENTERED.try_with(|entered| entered.borrow().last().copied()).ok()?
}

struct Values {
    list: Vec<Option<Field>>,
    room: usize,
}

impl Values {
    /// A value, or none, for each field of `site`.
    fn of(site: &Metadata<'_>, room: usize, record: impl FnOnce(&mut Self)) -> Vec<Option<Field>> {
        let mut values = Self { list: vec![None; site.fields().len()], room };
        record(&mut values);
        values.list
    }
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
