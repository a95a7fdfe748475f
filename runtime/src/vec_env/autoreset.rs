//! What follows the end of an episode.

/// When an episode that has ended is reset, as Gymnasium's `AutoresetMode`.
///
/// ```
/// use procworker::vec_env::Autoreset;
#[doc = include_str!("counter.txt")]
///
/// let builder = VecEnv::new(2, (), |_, ()| Counter { stride: 1 });
/// let mut envs = builder.autoreset(Autoreset::SameStep).spawn()?;
/// envs.reset(Some(100))?;
/// assert!(envs.step(&[1, 200])?[1].truncated);
/// assert_eq!(envs.starts(), [false, true]);
/// assert_eq!((envs.final_row(0), envs.final_row(1)), (None, Some(&[101][..])));
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Autoreset {
    /// The row keeps the episode's last observation. The next step resets the environment, ignores its
    /// action, and gives a reward of 0 and the reset's info.
    #[default]
    NextStep,
    /// The step that ends an episode also starts the next. It gives its own reward and flags, with the
    /// reset's row and info. Its own are [`final_row`](super::VecEnv::final_row) and
    /// [`final_info`](super::VecEnv::final_info).
    SameStep,
    /// The caller resets. Until then, a step of that environment is refused.
    Disabled,
}
