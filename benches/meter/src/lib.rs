//! The one way in which every contender is measured, and the work that they all do.

mod fork;
mod timing;
mod turn;
mod usage;
pub mod work;

pub use fork::{Forked, fork};
pub use timing::{idle, once, repeat, repeat_after};
pub use turn::Turn;

/// A benchmark only ever prints its errors.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Fails the turn unless the contender gave the right answer.
pub fn check(right: bool) -> Result {
    if right { Ok(()) } else { Err("the answer was wrong".into()) }
}
