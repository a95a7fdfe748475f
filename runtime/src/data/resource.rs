//! Serializes a field that is one resource of the system's, for `#[serde(with)]`.

use crate::sys::Resource;
use crate::wire::{Attachment, Cargo};
use serde::{Deserializer, Serializer};
use std::sync::Arc;

pub(crate) fn serialize<T: AsRef<Arc<Resource>> + 'static, S: Serializer>(
    value: &T,
    to: S,
) -> Result<S::Ok, S::Error> {
    Attachment::attach::<T, S>([0; 2], Cargo::Resource(value.as_ref().clone()), to)
}

pub(crate) fn deserialize<'de, T: From<Arc<Resource>> + 'static, D: Deserializer<'de>>(
    from: D,
) -> Result<T, D::Error> {
    Ok(Attachment::claim_resource::<T, D>(from)?.1.into())
}
