//! The rules of a pool, as plain values: which job goes to which worker, and when one is recycled.

mod dispatcher;
mod recycle;

pub(crate) use dispatcher::{Dispatcher, may_wait_again};
pub use recycle::Recycle;
