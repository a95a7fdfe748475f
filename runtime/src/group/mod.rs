//! Many workers, and many replies, as one.

mod batch;
mod crashes;
mod fan_out;
mod future;
mod map;
mod supervisor;

pub use batch::{Batch, Reply, recv_all};
pub use crashes::OnCrash;
pub use future::RecvAll;
pub use supervisor::Supervisor;
