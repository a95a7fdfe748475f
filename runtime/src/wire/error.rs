//! The codec's errors, in the form that serde asks for.

use crate::error::{Error, ErrorKind};
use crate::text::{Lines, shortened};
use std::fmt::{self, Display};

/// Why a value could not be encoded or decoded.
#[derive(Debug)]
pub(super) struct CodecError(Box<(ErrorKind, String)>);

pub(super) type Result<T, E = CodecError> = std::result::Result<T, E>;

const LONGEST_CAUSE: usize = 4096;

impl CodecError {
    #[cold]
    pub(super) fn new(cause: impl Display) -> Self {
        // Serde quotes what it has found, which a worker has chosen.
        let cause = Lines(&shortened(cause, LONGEST_CAUSE)).to_string();
        Self(Box::new((ErrorKind::Codec, cause)))
    }

    #[cold]
    pub(super) fn too_large(cause: impl Display) -> Self {
        Self(Box::new((ErrorKind::TooLarge, cause.to_string())))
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
        if self.0.0 == ErrorKind::Codec && !self.0.1.starts_with("in `") {
            self.0.1.insert_str(0, &format!("in `{owner}`, "));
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
        Error::new(self.0.0, format!("cannot {verb} the message: {self}"))
    }
}

impl Display for CodecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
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
