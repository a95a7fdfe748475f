//! The caller's side: specs, handles, pending replies, time limits and restarts.

mod core;
mod handle;
mod life;
mod pending;
mod proxy;
mod queue;
mod restart;
mod sleeper;
mod slots;
mod spec;
mod ticket;
mod worker;

pub(crate) use self::core::{Core, Spread};
pub use handle::Handle;
pub use pending::Pending;
pub use proxy::{Base, Mode, Proxy, View};
pub(crate) use restart::Budget;
pub use restart::Restart;
pub(crate) use sleeper::Sleeper;
pub use spec::Spec;
pub(crate) use ticket::{Look, Ticket};
pub use worker::{Declared, Fields, Worker};
