//! Tasks that have roles, know each other's addresses, and end together.

mod barrier;
mod director;
mod json;
mod layout;
mod ledger;
mod member;
mod plan;
mod run;

pub use member::Member;
pub use plan::Cluster;
pub use run::{Report, Run, Value};
