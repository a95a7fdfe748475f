//! Proxies as messages.
//!
//! The process that spawned a worker is its *owner*. It *lends* the worker to the *holders* of its
//! proxy: a thread of the owner, the lender, makes their calls as any clone would.
//!
//! A proxy travels as the sending end of a queue, the loan's *door*. The system counts who has that,
//! unread messages included, and so the loan ends with the last holder, however that ends. Each
//! holding process sends a pair of queues through the door, and has its *session* over them.

mod lender;
mod list;
mod passing;
mod protocol;
mod session;

pub(super) use list::Loans;
pub(super) use passing::{deserialize, serialize};
pub(super) use protocol::{HandleRequest, Status};
pub(super) use session::{Borrowed, Session};
