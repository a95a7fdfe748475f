//! What `VecEnv::recv` gives for each environment.

use super::Step;

/// One environment's answer to a [`send`](super::VecEnv::send).
///
/// ```
#[doc = include_str!("counter.txt")]
/// let mut envs = VecEnv::new(2, (), |_, ()| Counter { stride: 1 }).spawn()?;
/// envs.reset(Some(10))?;
/// envs.send(&[1], &[5])?;
/// let ready = envs.recv(1)?[0];
/// assert_eq!((ready.id, ready.step.reward, ready.row, ready.start), (1, 5.0, &[16][..], false));
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Ready<'a, T, I> {
    /// The environment's index.
    pub id: usize,
    /// What its step gave.
    pub step: &'a Step<I>,
    /// Its observation.
    pub row: &'a [T],
    /// Whether this is an episode's first observation.
    pub start: bool,
    /// As [`VecEnv::final_row`](super::VecEnv::final_row).
    pub final_row: Option<&'a [T]>,
    /// As [`VecEnv::final_info`](super::VecEnv::final_info).
    pub final_info: Option<&'a I>,
}
