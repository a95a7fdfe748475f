//! Hands a worker's records to this process's logger, and its events to a subscriber.

use crate::wire::{Field, Levels, Record, Site};

/// The `log` logger and the `tracing` subscriber of the thread that spawned a worker.
#[derive(Clone, Debug)]
pub(crate) struct Loggers {
    #[cfg(feature = "tracing")]
    subscriber: super::sites::Subscriber,
}

impl Loggers {
    pub(crate) fn current() -> Self {
        Self {
            #[cfg(feature = "tracing")]
            subscriber: super::sites::Subscriber::current(),
        }
    }

    pub(super) fn levels(&self) -> Levels {
        #[cfg(feature = "tracing")]
        let tracing = self.subscriber.level();
        #[cfg(not(feature = "tracing"))]
        let tracing = 0;
        Levels { log: log::max_level() as u8, tracing }
    }

    pub(super) fn log(&self, worker: &str, bytes: &[u8]) {
        let logged = match postcard::from_bytes(bytes) {
            Ok(Record::Log(site, message, values)) => log(worker, &site, &message, &values),
            #[cfg(feature = "tracing")]
            Ok(Record::Event(site, values)) => self.subscriber.emit(worker, site, &values),
            _ => None,
        };
        if logged.is_none() {
            self.warn(worker, "procworker dropped a record that it could not read");
        }
    }

    /// Logs a warning of our own, to the `log` logger if it is on and otherwise to the subscriber.
    pub(crate) fn warn(&self, worker: &str, notice: &str) {
        #[cfg(feature = "tracing")]
        if log::max_level() == log::LevelFilter::Off {
            return self.subscriber.warn(worker, notice);
        }
        log::warn!(target: "procworker", "[{worker}]: {notice}");
    }
}

fn log(worker: &str, site: &Site<'_>, message: &str, values: &[Field]) -> Option<()> {
    let level = log::Level::iter().find(|level| *level as u8 == site.level)?;
    // The limit may have been lowered since the worker was told of it.
    if level <= log::max_level() {
        let keys = site.fields.iter().map(|key| &**key);
        let pairs = Vec::from_iter(keys.zip(values.iter().map(value)));
        let pairs = pairs.as_slice();
        let mut record = log::Record::builder();
        record.key_values(&pairs);
        record.level(level).target(&site.target).module_path(site.module.as_deref());
        record.file(site.file.as_deref()).line(site.line);
        log::logger().log(&record.args(format_args!("[{worker}]: {message}")).build());
    }
    Some(())
}

fn value(field: &Field) -> log::kv::Value<'_> {
    match field {
        Field::Bool(value) => (*value).into(),
        Field::Signed(value) => (*value).into(),
        Field::Unsigned(value) => (*value).into(),
        Field::Float(value) => (*value).into(),
        Field::Text(text) | Field::Formatted(text) => text.as_str().into(),
    }
}
