//! A log record or a tracing event, as it travels in a `Kind::Log` frame.

use super::{Frame, Kind};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::fmt;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Record<'a> {
    Log(Site<'a>, String),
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
    /// Only an event has a name and fields.
    pub(crate) name: Cow<'a, str>,
    pub(crate) fields: Vec<Cow<'a, str>>,
}

/// From 1 for errors to 5 for traces, as in the `log` crate. As a limit, 0 lets nothing through.
pub(crate) type Level = u8;

/// The most verbose records and events that a worker is to send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Levels {
    pub(crate) log: Level,
    pub(crate) tracing: Level,
}

/// The value of a field of an event.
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
    pub(crate) const MIN_LEN: usize = 64;
    /// How much text one record has room for.
    pub(crate) const ROOM: usize = 512 << 10;

    /// Formats `text`, and cuts it to the `room` that is left.
    pub(crate) fn fit(text: fmt::Arguments<'_>, room: &mut usize) -> String {
        let mut fitted = String::new();
        let _ = fmt::write(&mut fitted, text);
        let (len, kept) = (fitted.len(), crate::text::prefix(&fitted, *room).len());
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
