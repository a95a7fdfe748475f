//! Tasks that have roles, know each other's addresses, and end together.

mod barrier;
mod builder;
mod director;
mod json;
mod member;
mod run;
mod status;
mod topology;

pub use builder::Cluster;
pub use member::Member;
pub use run::{Report, Run, Value};
