//! Many reinforcement-learning environments, spread over processes and stepped as one.
//!
//! Implement [`Environment`], and hand a function that builds it to [`VecEnv::new`].
//!
//! ```
//! use procworker::vec_env::{Environment, Fallible, Space, Step, VecEnv};
//!
//! /// Walks along a corridor, to a door at `length`.
//! struct Corridor { length: u8 }
//!
//! impl Environment for Corridor {
//!     type Element = u8;
//!     type Action = bool;
//!     type Info = ();
//!
//!     fn observation_space(&self) -> Space { Space::discrete(256) }
//!     fn action_space(&self) -> Space { Space::discrete(2) }
//!
//!     fn reset(&mut self, _seed: Option<u64>, place: &mut [u8]) -> Fallible<()> {
//!         place[0] = 0;
//!         Ok(())
//!     }
//!
//!     fn step(&mut self, forward: &bool, place: &mut [u8]) -> Fallible<Step<()>> {
//!         place[0] += u8::from(*forward);
//!         Ok(Step { reward: -1.0, terminated: place[0] == self.length, ..Step::default() })
//!     }
//! }
//!
//! let mut envs = VecEnv::new(3, 1, |index, least: u8| Corridor { length: least + index as u8 })
//!     .workers(2)
//!     .spawn()?;
//! envs.reset(Some(7))?;
//! assert!(envs.step(&[true, true, false])?[0].terminated);
//! assert_eq!(envs.observations(), [1, 1, 0]);
//!
//! envs.step(&[true; 3])?;
//! assert_eq!(envs.observations(), [0, 2, 1]);
//! assert_eq!(envs.starts(), [true, false, false]);
//! # Ok::<(), procworker::Error>(())
//! ```

mod autoreset;
mod backups;
pub(crate) mod builder;
mod columns;
mod dict;
mod element;
mod environment;
mod envs;
pub(crate) mod exception;
mod image;
mod interrupt;
mod ready;
mod reply;
mod sample;
mod shard;
mod shards;
mod space;
mod split_mix;
mod time_limit;
mod tracker;
mod value;
mod worker;

pub use autoreset::Autoreset;
pub use builder::Builder;
pub use dict::Part;
pub use element::ElementType;
pub use environment::{Environment, Fallible, Step};
pub use envs::VecEnv;
pub use image::Image;
pub use ready::Ready;
pub use space::Space;
pub use value::Value;
