//! What the tests of the network share.

mod scratch;
mod servers;
mod workers;

pub use scratch::*;
pub use servers::*;
pub use workers::*;
