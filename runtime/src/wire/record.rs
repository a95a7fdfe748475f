//! A log record or a tracing event, as it travels in a `Kind::Log` frame.

use super::{Frame, Kind};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::fmt;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Record<'a> {
    /// There is a value for each of the site's fields, which are the record's keys.
    Log(Site<'a>, String, Vec<Field>),
    /// There is a value, or none, for each of the site's fields.
    Event(Site<'a>, Vec<Option<Field>>),
}

/// The place in the code that a record comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Site<'a> {
    pub(crate) level: Level,
    pub(crate) target: Cow<'a, str>,
    pub(crate) module: Option<Cow<'a, str>>,
    pub(crate) file: Option<Cow<'a, str>>,
    pub(crate) line: Option<u32>,
    /// Only an event has a name.
    pub(crate) name: Cow<'a, str>,
    pub(crate) fields: Vec<Cow<'a, str>>,
}

impl Site<'static> {
    /// A site that has no place in the code and no field.
    pub(crate) fn bare(level: Level, target: &'static str) -> Self {
        Self {
            level,
            target: target.into(),
            module: None,
            file: None,
            line: None,
            name: "notice".into(),
            fields: Vec::new(),
        }
    }
}

/// From 1 for errors to 5 for traces, as in the `log` crate. As a limit, 0 lets nothing through.
pub(crate) type Level = u8;

/// The most verbose records and events that a worker is to send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Levels {
    pub(crate) log: Level,
    pub(crate) tracing: Level,
}

/// The value of a field of an event, or of a key of a record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Field {
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    Float(f64),
    Text(String),
    /// What any other value was formatted as.
    Formatted(String),
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Signed(value) => value.fmt(f),
            Self::Unsigned(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
            Self::Text(text) | Self::Formatted(text) => text.fmt(f),
        }
    }
}

/// The record as one would print it with no logger.
impl fmt::Display for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (site, values): (_, Vec<_>) = match self {
            Self::Log(site, _, values) => (site, values.iter().map(Some).collect()),
            Self::Event(site, values) => (site, values.iter().map(Option::as_ref).collect()),
        };
        let level =
            log::LevelFilter::iter().nth(site.level.into()).unwrap_or(log::LevelFilter::Trace);
        write!(f, "{level} {}:", site.target)?;
        if let Self::Log(_, message, _) = self {
            write!(f, " {message}")?;
        }
        for (key, value) in site.fields.iter().zip(values) {
            if let Some(value) = value {
                write!(f, " {key}={value}")?;
            }
        }
        Ok(())
    }
}

#[cfg(feature = "tracing")]
pub(crate) const TRACING_LEVELS: [tracing_core::Level; 5] = {
    use tracing_core::Level;
    [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE]
};

/// The number of a level, or of a limit, of `tracing`'s.
#[cfg(feature = "tracing")]
pub(crate) fn tracing_level(limit: impl Into<tracing_core::LevelFilter>) -> Level {
    let limit = limit.into();
    TRACING_LEVELS.iter().filter(|level| **level <= limit).count() as Level
}

impl Record<'_> {
    /// The longest frame that a reader allows, whatever its limit on messages.
    const MAX_LEN: usize = 1 << 20;
    /// A shorter record is padded to this length, which is more than one cell of a ring holds.
    pub(crate) const MIN_LEN: usize = 64;
    /// How much text one record has room for.
    pub(crate) const ROOM: usize = 512 << 10;

    /// Formats `text`, and cuts it to the `room` that is left.
    pub(crate) fn fit(text: fmt::Arguments<'_>, room: &mut usize) -> String {
        let mut fitted = String::new();
        let _ = fmt::write(&mut fitted, text);
        let len = fitted.len();
        let kept = crate::text::prefix(&fitted, *room).len();
        *room -= kept;
        if kept < len {
            fitted.replace_range(kept.., &format!("… ({} more bytes)", len - kept));
        }
        fitted
    }

    /// A record whose site alone is too long arrives unreadable, and is reported as lost.
    pub(crate) fn to_frame(&self) -> Frame {
        let mut bytes = postcard::to_stdvec(self).expect("a record is plain data");
        if bytes.len() > Self::MAX_LEN {
            bytes.clear();
        }
        // A frame that fits in one cell of a ring would pass uncounted on the path of small replies.
        bytes.resize(bytes.len().max(Self::MIN_LEN), u8::MAX);
        Frame::new(Kind::Log, bytes.into())
    }
}
