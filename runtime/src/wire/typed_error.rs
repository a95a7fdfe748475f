//! Carries the user's own error beside its text, so that the caller can have it again.

use super::{Codec, Message, Packet, decode_within, encode_flat, room_for, without_paths};
use crate::error::{Error, ErrorValue};
use std::any::type_name;

/// With its text and its stack, a fault stays within the slack that readers allow.
const LARGEST: usize = 512 << 10;

impl Error {
    /// The error that a constructor or a flattened method returned, if that was an `E`.
    ///
    /// It is `None` if `E` holds anything but plain data, or encodes to more than 512 KiB.
    ///
    /// ```
    /// use procworker::worker;
    /// use serde::{Deserialize, Serialize};
    ///
    /// #[derive(Debug, PartialEq, Serialize, Deserialize)]
    /// enum OpenError { NeedsPassword }
    /// # impl std::fmt::Display for OpenError {
    /// #     fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result { write!(f, "{self:?}") }
    /// # }
    ///
    /// #[worker]
    /// struct Archive;
    ///
    /// #[worker]
    /// impl Archive {
    ///     pub fn open(password: Option<&str>) -> Result<Self, OpenError> {
    ///         password.map(|_| Self).ok_or(OpenError::NeedsPassword)
    ///     }
    /// }
    ///
    /// let error = ArchiveProxy::open(None).spawn().unwrap_err();
    /// assert_eq!(error.downcast_ref(), Some(&OpenError::NeedsPassword));
    /// ```
    #[must_use]
    pub fn downcast_ref<E: Message + Sync>(&self) -> Option<&E> {
        let (value, decoded) = self.value()?;
        let codec = match &*value.type_name {
            name if name == type_name::<E>() => Codec::SelfDescribing,
            // Only another build leaves the paths out.
            name if name == without_paths(type_name::<E>()) => Codec::BetweenBuilds,
            _ => return None,
        };
        if decoded.get().is_none() {
            let error: E =
                decode_within(codec, &mut value.bytes.clone().into(), room_for(LARGEST)).ok()?;
            decoded.get_or_init(|| Box::new(error));
        }
        decoded.get()?.downcast_ref()
    }
}

impl ErrorValue {
    /// `None` if `error` cannot travel. Its text still does.
    pub(crate) fn of<E: serde::Serialize>(error: &E) -> Option<Self> {
        let mut packet = Packet::from(Vec::with_capacity(64));
        encode_flat(&mut packet, Codec::SelfDescribing, error, LARGEST).ok()?;
        packet
            .extras
            .is_none()
            .then(|| Self { type_name: type_name::<E>().into(), bytes: packet.bytes })
    }

    /// Whether [`Self::of`] could have made it.
    pub(crate) fn is_possible(&self) -> bool {
        self.bytes.len().max(self.type_name.len()) <= LARGEST
    }

    /// The same for a reader of another build, in which the type may have another path.
    pub(crate) fn between_builds(self) -> Self {
        Self { type_name: without_paths(&self.type_name).into(), ..self }
    }
}
