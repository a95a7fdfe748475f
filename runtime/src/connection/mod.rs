//! One life of one worker, as its caller sees it: the link, the calls in flight, and their waiters.
//!
//! Nothing here knows what follows a life. It tells what happens as a [`Report`].

mod in_flight;
mod life;
mod report;
mod slots;

pub(crate) use in_flight::{Call, Purpose};
pub(crate) use life::Connection;
pub(crate) use report::{ExitOutcome, Report};
pub(crate) use slots::{Key, Outcome, Slots, Waiter};
