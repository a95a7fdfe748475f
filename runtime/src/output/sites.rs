//! Replays a worker's `tracing` events, each from a call site made to match its own.

use crate::sync::lock;
use crate::sys::ProcessLocal;
use crate::wire::{self, Field, Level, Site, TRACING_LEVELS};
use std::collections::HashMap;
use std::sync::{Mutex, OnceLock};
use tracing_core::field::{self, FieldSet, Value};
use tracing_core::subscriber::NoSubscriber;
use tracing_core::{Callsite, Dispatch, Event, Interest, Kind, LevelFilter, Metadata};
use tracing_core::{callsite, dispatcher};

/// The subscriber that a worker was spawned under. Without one, it is whichever the program installs later.
#[derive(Clone, Debug)]
pub(super) struct Subscriber(Option<Dispatch>);

/// The field that is added to each event, with the worker's name.
const WORKER_FIELD: &str = "procworker";
/// Call sites are leaked, so their number is capped. Only corrupt records can reach this many.
const MAX_SITES: usize = 1 << 16;

impl Subscriber {
    pub(super) fn current() -> Self {
        let dispatch = dispatcher::get_default(Dispatch::clone);
        Self(Some(dispatch).filter(|dispatch| !dispatch.is::<NoSubscriber>()))
    }

    fn get(&self) -> Option<Dispatch> {
        self.0.clone().or_else(|| Self::current().0)
    }

    pub(super) fn level(&self) -> Level {
        self.get().map_or(0, |_| wire::tracing_level(LevelFilter::current()))
    }

    /// Passes an event to the subscriber. Returns `None` if it is malformed or past [`MAX_SITES`].
    pub(super) fn emit(
        &self,
        worker: &str,
        site: Site<'static>,
        fields: &[Option<Field>],
    ) -> Option<()> {
        let metadata = metadata(Some(site).filter(|site| site.fields.len() == fields.len())?)?;
        let owned: Vec<_> = fields.iter().map(|field| field.as_ref().map(value)).collect();
        let values = owned.iter().map(Option::as_deref).chain([Some(&worker as &dyn Value)]);
        let values: Vec<_> = values.collect();
        if let Some(subscriber) = self.get().filter(|subscriber| subscriber.enabled(metadata)) {
            subscriber.event(&Event::new(metadata, &metadata.fields().value_set_all(&values)));
        }
        Some(())
    }

    pub(super) fn warn(&self, worker: &str, notice: &str) {
        let site = Site { fields: vec!["message".into()], ..Site::bare(2, "procworker") };
        self.emit(worker, site, &[Some(Field::Formatted(notice.into()))]);
    }
}

fn value(field: &Field) -> Box<dyn Value + '_> {
    match field {
        Field::Bool(value) => Box::new(value),
        Field::Signed(value) => Box::new(value),
        Field::Unsigned(value) => Box::new(value),
        Field::Float(value) => Box::new(value),
        Field::Text(text) => Box::new(text),
        Field::Formatted(text) => Box::new(field::display(text)),
    }
}

#[derive(Default)]
struct ReplayedSite(OnceLock<Metadata<'static>>);

impl Callsite for ReplayedSite {
    fn set_interest(&self, _: Interest) {}

    fn metadata(&self) -> &Metadata<'_> {
        self.0.get().expect("it is set before the site is registered")
    }
}

fn metadata(site: Site<'static>) -> Option<&'static Metadata<'static>> {
    static KNOWN: ProcessLocal<Mutex<HashMap<&Site<'_>, &Metadata<'_>>>> = ProcessLocal::new();
    let mut known = lock(KNOWN.get());
    if let Some(metadata) = known.get(&site) {
        return Some(metadata);
    }
    let level = *TRACING_LEVELS.get(usize::from(site.level).checked_sub(1)?)?;
    if known.len() == MAX_SITES {
        return None;
    }
    let site: &Site<'_> = Box::leak(site.into());
    let replayed: &ReplayedSite = Box::leak(Box::default());
    let names = Vec::from_iter(site.fields.iter().map(|name| &**name).chain([WORKER_FIELD])).leak();
    let fields = FieldSet::new(names, tracing_core::identify_callsite!(replayed));
    let file = site.file.as_deref();
    let module = site.module.as_deref();
    let metadata = replayed.0.get_or_init(|| {
        Metadata::new(&site.name, &site.target, level, file, site.line, module, fields, Kind::EVENT)
    });
    callsite::register(replayed);
    known.insert(site, metadata);
    Some(metadata)
}
