//! Resources and addresses, which travel beside a message's bytes so that no bytes can forge one.
//!
//! The bytes hold only an index into the attachments of the [message in hand](super::scope).

use super::buffer::Buffer;
use super::description::bare_parts;
use super::{NumberHashing, scope, without_paths};
use crate::sys::{self, Build, Control, Resource, SharedMemory};
use serde::{Deserialize, Deserializer, Serializer, de, ser};
use std::any::{TypeId, type_name};
use std::fmt;
use std::hash::BuildHasher;
use std::ptr;
use std::sync::Arc;

/// What a value sends that is not plain data.
#[derive(Clone, Debug)]
pub(crate) struct Attachment {
    /// Stands for the type that attached it, and that alone may claim it.
    pub(crate) kind: u64,
    pub(crate) words: [u64; 2],
    pub(crate) cargo: Cargo,
}

/// What the system has to carry for an attachment.
#[derive(Clone, Debug)]
pub(crate) enum Cargo {
    None,
    /// The attachment's first word is an id that it has in every process, or 0 if it has none.
    Resource(Arc<Resource>),
    /// Travels as a resource does. It stays a `Control` all the way, which keeps the resources in it from being lost.
    Control(Control),
    /// The attachment's first word is the id of its memory, and the second its size in bytes.
    Buffer(Arc<Buffer>),
}

/// A type that makes attachments. Only a type of the same kind can claim them.
pub(crate) trait Attaches: 'static {
    /// What to tell the user if the attachment is of another kind.
    const MISMATCH: &str = "it was sent as another type";

    /// The number that stands for this type. By default no type of another build has the same number.
    fn kind() -> u64 {
        kind_of::<Self>()
    }
}

/// The kind of the attachment that tells a proxy from the channel end which it travels as.
pub(crate) struct ProxyMark;

impl Attaches for ProxyMark {
    fn kind() -> u64 {
        portable_kind_of::<()>("proxy")
    }
}

/// The kind of the attachment of any `Sealed`.
pub(crate) struct SealedMark;

impl Attaches for SealedMark {
    fn kind() -> u64 {
        u64::from_le_bytes(*b"pw: seal")
    }
}

/// An attachment as it is sent: its kind, its two words, and a word for its cargo. That has the cargo's variant in
/// its low byte, and the index of the cargo's resource above it.
type Label = [u64; 4];

/// In the self-describing codec, the index is written as a map's one entry, under this key, so that an
/// untagged enum tells it from a number. A derived struct would not do: it also reads a sequence, or a map with
/// numbers for keys.
pub(super) const KEY: &str = "$procworker::attachment";

/// As many resources as every system can pass at a time.
pub(crate) const MAX_ATTACHMENTS: usize = 250;

impl Attachment {
    /// Serializes a `T` as an attachment to the message that this thread is encoding.
    pub(crate) fn attach<T: Attaches, S: Serializer>(
        words: [u64; 2],
        cargo: Cargo,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let count = scope::attached().ok_or_else(|| ser::Error::custom(OUT_OF_PLACE))?;
        if count as usize == MAX_ATTACHMENTS {
            return Err(ser::Error::custom(format_args!(
                "it holds more than {MAX_ATTACHMENTS} descriptors and functions (a `Shared` has one, \
                 a `Func` one or two, a channel's end three, a proxy four); send them in several calls"
            )));
        }
        scope::attach(Self { kind: T::kind(), words, cargo });
        if serializer.is_human_readable() {
            serializer.collect_map([(KEY, count)])
        } else {
            serializer.serialize_u32(count)
        }
    }

    /// Deserializes what a `T` attached to the message that this thread is decoding.
    ///
    /// A self-describing message keeps the attachment afterwards, since an untagged enum may read the same bytes several times.
    pub(crate) fn claim<'de, T: Attaches, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if !scope::is_decoding() {
            return Err(de::Error::custom(OUT_OF_PLACE));
        }
        let is_described = from.is_human_readable();
        let index = if is_described {
            from.deserialize_map(IndexReader)?
        } else {
            Some(u32::deserialize(from)?)
        };
        match index.zip(index.and_then(scope::attachment)) {
            Some((index, found)) if found.is_of::<T>() => {
                if !is_described && matches!(found.cargo, Cargo::Resource(_)) {
                    scope::release(index);
                }
                Ok(found)
            }
            Some(_) => Err(de::Error::custom(format_args!(
                "no `{}` came with it: {}",
                without_paths(type_name::<T>()),
                T::MISMATCH
            ))),
            None => Err(de::Error::custom(format_args!("no `{}` came with it", type_name::<T>()))),
        }
    }

    /// Like [`Attachment::claim`], for a `T` that attaches a resource.
    pub(crate) fn claim_resource<'de, T: Attaches, D: Deserializer<'de>>(
        from: D,
    ) -> Result<([u64; 2], Arc<Resource>), D::Error> {
        match Self::claim::<T, D>(from)? {
            Self { words, cargo: Cargo::Resource(resource), .. } => Ok((words, resource)),
            Self { words, cargo: Cargo::Control(control), .. } => {
                Ok((words, control.as_ref().clone()))
            }
            _ => Err(de::Error::custom("a file or a socket in it did not arrive")),
        }
    }

    /// Whether a `T` attached it.
    pub(crate) fn is_of<T: Attaches>(&self) -> bool {
        self.kind == T::kind()
    }

    /// The most bytes that [`Attachment::pack`] adds to its prefix.
    pub(crate) const MAX_PACKED: usize = MAX_ATTACHMENTS * size_of::<Label>();

    /// What to send on a `Control` for `list`: bytes that start with `prefix`, and each resource once.
    pub(crate) fn pack<'a>(
        prefix: &[u8],
        list: impl IntoIterator<Item = &'a Self>,
    ) -> (Vec<u8>, Vec<&'a Resource>) {
        let mut bytes = prefix.to_vec();
        let resources = Self::pack_into(&mut bytes, list);
        (bytes, resources)
    }

    /// As [`Attachment::pack`], and it adds the bytes to those that are there.
    pub(crate) fn pack_into<'a>(
        bytes: &mut Vec<u8>,
        list: impl IntoIterator<Item = &'a Self>,
    ) -> Vec<&'a Resource> {
        let mut resources = Vec::<&Resource>::new();
        for Self { kind, words, cargo } in list {
            let (variant, resource) = match cargo {
                Cargo::None => (0, None),
                Cargo::Resource(resource) => (1, Some(&**resource)),
                Cargo::Buffer(buffer) => (2, Some(&*buffer.memory.resource)),
                Cargo::Control(control) => (3, Some(&**control.as_ref())),
            };
            let index = resource.map_or(0, |resource| {
                resources.iter().position(|known| ptr::eq(*known, resource)).unwrap_or_else(|| {
                    resources.push(resource);
                    resources.len() - 1
                })
            });
            let cargo = (index as u64) << 8 | variant;
            bytes.extend(bytemuck::bytes_of::<Label>(&[*kind, words[0], words[1], cargo]));
        }
        resources
    }

    /// For each attachment among the bytes after the prefix: its kind, and the index of its resource.
    pub(crate) fn kinds_and_resources(labels: &[u8]) -> impl Iterator<Item = (u64, usize)> {
        labels.chunks_exact(size_of::<Label>()).map(|label| {
            let [kind, _, _, cargo]: Label = bytemuck::pod_read_unaligned(label);
            (kind, (cargo >> 8) as usize)
        })
    }

    /// Undoes [`Attachment::pack`], given the bytes after the prefix. `None` if resources are missing.
    pub(crate) fn unpack(labels: &[u8], resources: Vec<Resource>) -> Option<Vec<Self>> {
        let mut arrived = resources.into_iter();
        let mut shared = Vec::new();
        let attachment = |label| {
            let [kind, id, second, cargo]: Label = bytemuck::pod_read_unaligned(label);
            let mut resource = || {
                let index = (cargo >> 8) as usize;
                if index == shared.len() {
                    shared.push(sys::share(arrived.next()?, (id != 0).then_some(id)).ok()?);
                }
                shared.get(index).cloned()
            };
            let cargo = match cargo as u8 {
                0 => Cargo::None,
                1 => Cargo::Resource(resource()?),
                3 => Cargo::Control(resource()?.into()),
                _ => Cargo::Buffer(Buffer::of(SharedMemory { id, resource: resource()? })),
            };
            Some(Self { kind, words: [id, second], cargo })
        };
        labels.chunks_exact(size_of::<Label>()).map(attachment).collect()
    }
}

/// Finds the value under [`KEY`] in a map, and allocates nothing.
struct IndexReader;

/// Whether a map's key is [`KEY`].
struct IsKey(bool);

impl<'de> de::Visitor<'de> for IndexReader {
    type Value = Option<u32>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Option<u32>, A::Error> {
        let mut index = None;
        while let Some((IsKey(is_key), value)) = map.next_entry()? {
            if is_key {
                index = Some(value);
            }
        }
        Ok(index)
    }
}

impl<'de> Deserialize<'de> for IsKey {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct KeyReader;
        impl de::Visitor<'_> for KeyReader {
            type Value = IsKey;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_str<E>(self, key: &str) -> Result<IsKey, E> {
                Ok(IsKey(key == KEY))
            }
        }
        from.deserialize_str(KeyReader)
    }
}

/// The kind of a `T`, which is the same in every process of this build. The build's id is mixed in, since another
/// build may have the same `TypeId` for another type.
#[inline]
pub(crate) fn kind_of<T: ?Sized + 'static>() -> u64 {
    NumberHashing::new().hash_one(TypeId::of::<T>()) ^ Build::own().id
}

/// The kind of a `wrapper` of a `T`, which is the same in each build whose `T` has that name and layout.
#[inline]
pub(crate) fn portable_kind_of<T>(wrapper: &str) -> u64 {
    // The hash is our own, since no release may change it, and std's hashing may change with the compiler.
    let mix =
        |hash: u64, number: u64| (hash ^ number).wrapping_mul(0x0100_0000_01B3).rotate_left(5);
    let name = wrapper.bytes().chain(bare_parts(type_name::<T>()).flat_map(str::bytes));
    name.map(u64::from).chain([size_of::<T>() as u64, align_of::<T>() as u64]).fold(0, mix)
}

const OUT_OF_PLACE: &str = "an `Fd`, a `Shared`, a `Sealed`, a `Func`, a proxy or a channel's end can only travel \
                            in a message to or from a worker";
