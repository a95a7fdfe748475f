//! The codec's errors, in the form that serde asks for.

use crate::error::{Error, ErrorKind};
use crate::text::{Lines, shortened};
use std::fmt::{self, Display};

/// Why a value could not be encoded or decoded.
#[derive(Debug)]
pub(super) struct CodecError(Box<Details>);

/// The contents of a [`CodecError`]. They are boxed, so that the codec's results stay small.
#[derive(Debug)]
struct Details {
    kind: ErrorKind,
    cause: String,
}

pub(super) type Result<T, E = CodecError> = std::result::Result<T, E>;

const LONGEST_CAUSE: usize = 4096;

impl CodecError {
    #[cold]
    pub(super) fn new(cause: impl Display) -> Self {
        // Serde quotes the text that it has found. A worker has chosen that, so it is cut short and escaped.
        let cause = Lines(&shortened(cause, LONGEST_CAUSE)).to_string();
        Self(Box::new(Details { kind: ErrorKind::Codec, cause }))
    }

    #[cold]
    pub(super) fn too_large(cause: impl Display) -> Self {
        Self(Box::new(Details { kind: ErrorKind::TooLarge, cause: cause.to_string() }))
    }

    /// The bytes are not what the type being read would have written.
    #[cold]
    pub(super) fn malformed(what: impl Display) -> Self {
        Self::new(format_args!("{what}; does the type deserialize just what it serializes?"))
    }

    #[cold]
    pub(super) fn cut_short() -> Self {
        Self::malformed("it ends too soon")
    }

    /// The type needs more than the compact codec can tell it.
    #[cold]
    pub(super) fn needs_description(cause: impl Display) -> Self {
        Self::new(format_args!(
            "{cause}, which the compact codec cannot carry; choose the self-describing one, \
             as in `#[worker(codec = \"self-describing\")]`"
        ))
    }

    /// Names the struct that was being read, unless one inside it is named already.
    #[cold]
    pub(super) fn within(mut self, owner: &str) -> Self {
        if self.0.kind == ErrorKind::Codec && !self.0.cause.starts_with("in `") {
            self.0.cause.insert_str(0, &format!("in `{owner}`, "));
        }
        self
    }

    #[cold]
    pub(super) fn in_encoding(self) -> Error {
        self.into_error("encode")
    }

    #[cold]
    pub(super) fn in_decoding(self) -> Error {
        self.into_error("decode")
    }

    fn into_error(self, verb: &str) -> Error {
        Error::new(self.0.kind, format!("cannot {verb} the message: {self}"))
    }
}

impl Display for CodecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.cause)
    }
}

impl std::error::Error for CodecError {}

impl serde::ser::Error for CodecError {
    fn custom<T: Display>(cause: T) -> Self {
        Self::new(cause)
    }
}

impl serde::de::Error for CodecError {
    fn custom<T: Display>(cause: T) -> Self {
        Self::new(cause)
    }
}
