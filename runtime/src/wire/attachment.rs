//! Descriptors and addresses, which travel beside a message's bytes so that no bytes can forge one.
//!
//! The bytes hold only an index into the packet's attachments. `Serialize` and `Deserialize` get
//! no context but a generic serializer, so the list of the message in hand is a thread-local.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use std::any::{TypeId, type_name};
use std::cell::RefCell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::mem;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

/// What a value sends that is not plain data.
#[derive(Clone, Debug)]
pub(crate) struct Attachment {
    /// Stands for the type that attached it, and that alone may claim it.
    pub(crate) kind: u64,
    pub(crate) words: [u64; 2],
    pub(crate) fd: Option<Arc<OwnedFd>>,
}

/// An attachment's kind, its words, and whether a descriptor goes with it.
type Label = [u64; 4];

/// The kernel passes 253 descriptors at a time.
pub(crate) const MAX_ATTACHMENTS: usize = 250;

impl Attachment {
    /// Serializes a `T` as an attachment to the message that this thread is encoding.
    pub(crate) fn attach<T: 'static, S: Serializer>(
        words: [u64; 2],
        fd: Option<Arc<OwnedFd>>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let index = CURRENT.with_borrow_mut(|current| match &mut **current {
            Current::Encoding(list) if list.len() < MAX_ATTACHMENTS => {
                list.push(Self { kind: kind_of::<T>(), words, fd });
                Ok(list.len() - 1)
            }
            Current::Encoding(_) => Err(format!(
                "it holds more than {MAX_ATTACHMENTS} descriptors and functions (a `Shared` has one, \
                 a channel's end three); send them in several calls"
            )),
            _ => Err(OUT_OF_PLACE.into()),
        });
        index.map_err(ser::Error::custom)?.serialize(serializer)
    }

    /// Deserializes what a `T` attached to the message that this thread is decoding.
    ///
    /// It stays in the message, since an untagged enum may read the same bytes several times.
    pub(crate) fn claim<'de, T: 'static, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let index = usize::deserialize(from)?;
        let claimed = CURRENT.with_borrow(|current| match &**current {
            Current::Decoding(list) => match list.get(index) {
                Some(attachment) if attachment.kind == kind_of::<T>() => Ok(attachment.clone()),
                _ => Err(format!("no `{}` was sent with it", type_name::<T>())),
            },
            _ => Err(OUT_OF_PLACE.into()),
        });
        claimed.map_err(de::Error::custom)
    }

    /// Like [`Attachment::claim`], for a `T` that attaches a descriptor.
    pub(crate) fn claim_fd<'de, T: 'static, D: Deserializer<'de>>(
        from: D,
    ) -> Result<([u64; 2], Arc<OwnedFd>), D::Error> {
        let Self { words, fd, .. } = Self::claim::<T, D>(from)?;
        Ok((words, fd.ok_or_else(|| de::Error::custom("a descriptor in it did not arrive"))?))
    }

    /// The most bytes that [`Attachment::pack`] adds to its prefix.
    pub(crate) const MAX_PACKED: usize = MAX_ATTACHMENTS * size_of::<Label>();

    /// What to send on a socket for `list`: bytes that start with `prefix`, and descriptors.
    pub(crate) fn pack<'a>(prefix: &[u8], list: &'a [Self]) -> (Vec<u8>, Vec<BorrowedFd<'a>>) {
        let label = |one: &Self| [one.kind, one.words[0], one.words[1], one.fd.is_some().into()];
        let labels: Vec<Label> = list.iter().map(label).collect();
        let fds = list.iter().filter_map(|one| Some(one.fd.as_ref()?.as_fd())).collect();
        ([prefix, bytemuck::cast_slice(&labels)].concat(), fds)
    }

    /// Undoes [`Attachment::pack`], given the bytes after the prefix. `None` if `fds` are too few.
    pub(crate) fn unpack(labels: &[u8], fds: Vec<OwnedFd>) -> Option<Vec<Self>> {
        let mut fds = fds.into_iter().map(Arc::new);
        let attachment = |label| {
            let [kind, first, second, has_fd]: Label = bytemuck::pod_read_unaligned(label);
            let fd = if has_fd == 0 { None } else { Some(fds.next()?) };
            Some(Self { kind, words: [first, second], fd })
        };
        labels.chunks_exact(size_of::<Label>()).map(attachment).collect()
    }
}

/// The same in every process that runs this executable.
fn kind_of<T: 'static>() -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(TypeId::of::<T>())
}

const OUT_OF_PLACE: &str = "an `Fd`, a `Shared`, a `Func` or a channel's end can only travel in a \
                            message to or from a worker";

/// What the codec is doing on this thread.
pub(super) enum Current {
    Idle,
    Encoding(Vec<Attachment>),
    Decoding(Vec<Attachment>),
}

thread_local! {
    // It is `Idle` outside a scope, and with no destructor it also serves those of other locals.
    static CURRENT: RefCell<mem::ManuallyDrop<Current>> =
        const { RefCell::new(mem::ManuallyDrop::new(Current::Idle)) };
}

/// Makes a message the one in hand, and puts the one before it back when dropped.
pub(super) struct Scope {
    outer: Current,
}

impl Scope {
    #[inline]
    pub(super) fn enter(mut current: Current) -> Self {
        CURRENT.with_borrow_mut(|slot| mem::swap(&mut **slot, &mut current));
        Self { outer: current }
    }

    /// What has been attached, if anything.
    #[inline]
    pub(super) fn attached(self) -> Option<Vec<Attachment>> {
        CURRENT.with_borrow_mut(|current| match &mut **current {
            Current::Encoding(list) if !list.is_empty() => Some(mem::take(list)),
            _ => None,
        })
    }
}

impl Drop for Scope {
    #[inline]
    fn drop(&mut self) {
        CURRENT.with_borrow_mut(|slot| mem::swap(&mut **slot, &mut self.outer));
    }
}
