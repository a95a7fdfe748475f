//! Keeps the scope id and the flow label of an IPv6 socket address, which serde's own code leaves out.
//!
//! Serde writes neither in a binary format, and only the scope id as text. A compact `SocketAddr` that has
//! either becomes a variant of our own. Any other address that would lose one is refused. As in
//! [`bulk`](super::bulk), type ids tell an address from the other values that pass through serde's generic calls.
#![allow(unsafe_code)]

use super::compact;
use super::error::{CodecError, Result};
use std::any::TypeId;
use std::mem;
use std::net::{Ipv6Addr, SocketAddr, SocketAddrV6};

/// The index and the name of our variant. Serde's own are `V4` and `V6`.
const SCOPED: (u32, &str) = (2, "V6 with a scope");

/// The address that serde gives as the `content` of a variant of `owner`, if that has to be [`put`].
#[inline(always)]
pub(super) fn scoped_variant<T: ?Sized>(owner: &str, content: &T) -> Option<SocketAddrV6> {
    if typeid::of::<&T>() != TypeId::of::<&SocketAddrV6>() || owner != "SocketAddr" {
        return None;
    }
    // SAFETY: `T` is `SocketAddrV6`.
    let address = unsafe { *(&raw const *content).cast::<SocketAddrV6>() };
    (address.scope_id() != 0 || address.flowinfo() != 0).then_some(address)
}

#[cold]
pub(super) fn put(bytes: &mut Vec<u8>, address: SocketAddrV6) {
    compact::put_variant(bytes, SCOPED.0, SCOPED.1);
    compact::put(bytes, (address.ip(), address.port(), address.flowinfo(), address.scope_id()));
}

/// Reads what [`put`] wrote, if that comes next and `T` is `SocketAddr`.
#[inline(always)]
pub(super) fn take<T>(rest: &mut &[u8]) -> Option<Result<T>> {
    if typeid::of::<T>() != TypeId::of::<SocketAddr>() {
        return None;
    }
    let address = take_scoped(rest)?;
    // SAFETY: `T` is `SocketAddr`.
    Some(address.map(|address| unsafe { mem::transmute_copy::<SocketAddr, T>(&address) }))
}

fn take_scoped(rest: &mut &[u8]) -> Option<Result<SocketAddr>> {
    if u32::from(*rest.first()?) != SCOPED.0 {
        return None;
    }
    let parts = compact::take_variant(rest, &[SCOPED.1])
        .and_then(|_| compact::take::<(Ipv6Addr, u16, u32, u32)>(rest));
    Some(parts.map(|(ip, port, flow, scope)| SocketAddrV6::new(ip, port, flow, scope).into()))
}

/// Refuses `value` if it is an address that would not arrive as it is.
#[inline(always)]
pub(super) fn check<T: ?Sized>(value: &T, is_compact: bool) -> Result<()> {
    // SAFETY: the id is that of `value`.
    unsafe { check_any(typeid::of::<&T>(), (&raw const value).cast(), is_compact) }
}

/// # Safety
/// `reference` must point to a value of the type that has this `id`.
#[inline]
unsafe fn check_any(id: TypeId, reference: *const (), is_compact: bool) -> Result<()> {
    macro_rules! try_each {
        ($target:ty: $($type:ty),*) => {
            None$(.or_else(|| {
                // SAFETY: the types differ at most in their lifetimes.
                let read = || -> &$target { unsafe { *reference.cast::<$type>() } };
                (id == TypeId::of::<$type>()).then(read)
            }))*
        };
    }
    // An argument adds one reference, and so does an iterator over a collection.
    if let Some(address) = try_each!(SocketAddrV6: &SocketAddrV6, &&SocketAddrV6, &&&SocketAddrV6)
        && (address.flowinfo() != 0 || (is_compact && address.scope_id() != 0))
    {
        return Err(refusal(address));
    }
    match try_each!(SocketAddr: &SocketAddr, &&SocketAddr, &&&SocketAddr) {
        Some(SocketAddr::V6(address)) if !is_compact && address.flowinfo() != 0 => {
            Err(refusal(address))
        }
        _ => Ok(()),
    }
}

#[cold]
fn refusal(address: &SocketAddrV6) -> CodecError {
    CodecError::new(format_args!(
        "serde would leave out the scope id or the flow label of {address}; send a `SocketAddr` \
         under the compact codec, or send the parts"
    ))
}
