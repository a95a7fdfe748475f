//! Many workers, and many replies, as one.

mod batch;
mod fan_out;
mod future;
mod inbox;
mod pool;
mod supervisor;

pub use batch::{Batch, Reply, recv_all};
pub use future::RecvAll;
pub use supervisor::{OnCrash, Supervisor};
