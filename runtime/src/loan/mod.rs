//! Proxies as messages.
//!
//! The process that spawned a worker is its *owner*. It *lends* the worker to the *holders* of its proxy.
//!
//! ```text
//! holder: proxy ─► service ─► Session ══ Pipe ══► Forwarder ─► Borrower ─► service ─► worker   :owner
//! ```
//!
//! A holder has an ordinary service, whose one life is its *session* with the owner. There a thread, the
//! *lender*, forwards the frames of each holder to a [`Borrower`](borrower::Borrower), which makes the calls
//! as any clone would.
//!
//! A proxy travels as the sending end of a queue, the loan's *entrance*. The system counts who has that,
//! unread messages included, and so the loan ends with the last holder, however that ends. Each
//! holding process sends the far ends of its pipe through the entrance.
//!
//! A holder is *foreign* if the proxy has come through another build. It names each method, and its calls are
//! in the codec that two builds share.

mod borrower;
mod lender;
mod lent;
mod passing;
mod pipe;
mod session;

pub(crate) use passing::{Passed, WorkerType};
