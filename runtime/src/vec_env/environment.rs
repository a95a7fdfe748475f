//! What a simulator implements to run in a `VecEnv`.

use super::{Image, Space, Value};
use crate::wire::Message;
use bytemuck::Pod;
use serde::{Deserialize, Serialize};

/// A simulator in the manner of Gymnasium's `Env`. [The module's page](super) runs one.
///
/// It is built in its worker and stays there, so it needs neither `Send` nor serde.
///
/// An observation is written into `row`, which is shared with the caller. The row has
/// [`Space::size`] elements, and holds what was written last, or zeros.
///
/// ```
/// use procworker::vec_env::{Environment, Fallible, Space, Step};
///
/// /// Pays for saying the side that it shows.
/// struct Coin;
///
/// impl Environment for Coin {
///     type Element = u8;
///     type Action = u8;
///     type Info = ();
///
///     fn observation_space(&self) -> Space { Space::discrete(2) }
///     fn action_space(&self) -> Space { Space::discrete(2) }
///
///     fn reset(&mut self, seed: Option<u64>, side: &mut [u8]) -> Fallible<()> {
///         side[0] = (seed.unwrap_or(0) % 2) as u8;
///         Ok(())
///     }
///
///     fn step(&mut self, said: &u8, side: &mut [u8]) -> Fallible<Step<()>> {
///         Ok(Step { reward: f32::from(*said == side[0]), terminated: true, ..Step::default() })
///     }
/// }
///
/// // It can be tested with no process.
/// let mut side = [0];
/// Coin.reset(Some(7), &mut side).unwrap();
/// assert_eq!(Coin.step(&1, &mut side).unwrap().reward, 1.0);
/// ```
pub trait Environment: 'static {
    /// What observations are made of, such as `f32` or `u8`. For a [`Space::dict`] it is the struct
    /// that holds the parts, and a row is one of those.
    type Element: Pod;
    /// What `step` is given.
    type Action: Message;
    /// Whatever else a reset or a step has to tell. A step that failed has the default.
    type Info: Message + Default;

    /// The observations that it gives. All environments of a `VecEnv` must agree.
    fn observation_space(&self) -> Space;

    /// The actions that it takes. All must agree; actions are not checked against it.
    fn action_space(&self) -> Space;

    /// Starts an episode. Without a `seed` it should go on with the random numbers that it has.
    ///
    /// # Errors
    /// If it cannot go on. It is then dropped and built anew.
    fn reset(&mut self, seed: Option<u64>, row: &mut [Self::Element]) -> Fallible<Self::Info>;

    /// Takes one action. It is never called before a reset, or once an episode has ended.
    ///
    /// # Errors
    /// If it cannot go on. It is then dropped and built anew.
    fn step(
        &mut self,
        action: &Self::Action,
        row: &mut [Self::Element],
    ) -> Fallible<Step<Self::Info>>;

    /// The keys of the options that [`reset_with_options`](Self::reset_with_options) knows. From Python, any
    /// other is refused before anything is reset. By default there are none.
    fn option_names(&self) -> &[&str] {
        &[]
    }

    /// Starts an episode with Gymnasium's `options`, in place of [`reset`](Self::reset).
    ///
    /// # Errors
    /// As [`reset`](Self::reset). By default it always fails.
    ///
    /// # Examples
    /// ```
    #[doc = include_str!("dial.txt")]
    /// let mut envs = VecEnv::new(1, (), |_, ()| Dial { gain: 1.0 }).spawn()?;
    /// envs.reset_with_options(&[0], &[None], &Value::new(&Options { start: 2.5 })?)?;
    /// assert_eq!(envs.observations(), [2.5]);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    fn reset_with_options(
        &mut self,
        _seed: Option<u64>,
        _options: &Value,
        _row: &mut [Self::Element],
    ) -> Fallible<Self::Info> {
        Err("it takes no options; implement `reset_with_options`".into())
    }

    /// Draws its state. By default it gives `None`.
    ///
    /// # Errors
    /// If it cannot draw. The episode goes on.
    ///
    /// # Examples
    /// ```
    #[doc = include_str!("dial.txt")]
    /// let mut envs = VecEnv::new(1, (), |_, ()| Dial { gain: 1.0 }).spawn()?;
    /// assert_eq!(envs.render(&[0])?[0].as_ref().map(Image::width), Some(64));
    /// # Ok::<(), procworker::Error>(())
    /// ```
    fn render(&mut self) -> Fallible<Option<Image>> {
        Ok(None)
    }

    /// Gives the attribute that has this `name`. By default there is none.
    ///
    /// # Errors
    /// If there is no such attribute. The episode goes on.
    ///
    /// # Examples
    /// ```
    #[doc = include_str!("dial.txt")]
    /// let mut envs = VecEnv::new(2, (), |_, ()| Dial { gain: 1.0 }).spawn()?;
    /// envs.set_attr(&[0, 1], "gain", Value::new(&3)?)?;
    /// assert_eq!(envs.get_attr(&[1], "gain")?[0].get::<f32>()?, 3.0);
    /// assert!(envs.get_attr(&[1], "colour").is_err());
    /// # Ok::<(), procworker::Error>(())
    /// ```
    fn get_attr(&self, name: &str) -> Fallible<Value> {
        Err(format!("it has no attribute `{name}`").into())
    }

    /// Changes the attribute that has this `name`. By default there is none. [`get_attr`](Self::get_attr) has an
    /// example.
    ///
    /// # Errors
    /// If there is no such attribute, or if the `value` does not suit it. The episode goes on.
    fn set_attr(&mut self, name: &str, _value: &Value) -> Fallible<()> {
        Err(format!("it has no attribute `{name}` that can be set").into())
    }
}

/// Lets one `VecEnv` hold simulators of several types, which have the same spaces.
///
/// ```
#[doc = include_str!("counter.txt")]
/// type Task = Box<dyn Environment<Element = u8, Action = u8, Info = ()> + Send>;
///
/// let mut envs = VecEnv::new(1, (), |_, ()| -> Task { Box::new(Counter { stride: 2 }) }).spawn()?;
/// envs.reset(None)?;
/// envs.step(&[3])?;
/// assert_eq!(envs.observations(), [6]);
/// # Ok::<(), procworker::Error>(())
/// ```
impl<E: Environment + ?Sized> Environment for Box<E> {
    type Element = E::Element;
    type Action = E::Action;
    type Info = E::Info;

    fn observation_space(&self) -> Space {
        (**self).observation_space()
    }

    fn action_space(&self) -> Space {
        (**self).action_space()
    }

    fn reset(&mut self, seed: Option<u64>, row: &mut [E::Element]) -> Fallible<E::Info> {
        (**self).reset(seed, row)
    }

    fn step(&mut self, action: &E::Action, row: &mut [E::Element]) -> Fallible<Step<E::Info>> {
        (**self).step(action, row)
    }

    fn option_names(&self) -> &[&str] {
        (**self).option_names()
    }

    fn reset_with_options(
        &mut self,
        seed: Option<u64>,
        options: &Value,
        row: &mut [E::Element],
    ) -> Fallible<E::Info> {
        (**self).reset_with_options(seed, options, row)
    }

    fn render(&mut self) -> Fallible<Option<Image>> {
        (**self).render()
    }

    fn get_attr(&self, name: &str) -> Fallible<Value> {
        (**self).get_attr(name)
    }

    fn set_attr(&mut self, name: &str, value: &Value) -> Fallible<()> {
        (**self).set_attr(name, value)
    }
}

/// A result that takes any error through `?`.
///
/// ```
/// fn level(name: &str) -> procworker::vec_env::Fallible<u8> {
///     Ok(name.strip_prefix("level-").ok_or("no such level")?.parse()?)
/// }
///
/// assert_eq!(level("level-3").unwrap(), 3);
/// assert_eq!(level("menu").unwrap_err().to_string(), "no such level");
/// ```
pub type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// What one step gave, beside its observation.
///
/// ```
/// use procworker::vec_env::Step;
///
/// let step = Step::<()> { reward: 1.0, truncated: true, ..Step::default() };
/// assert!(step.is_last());
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step<I> {
    /// The reward for the action. A reset gives 0.
    pub reward: f32,
    /// The episode reached an end of its own, so no reward would have followed.
    pub terminated: bool,
    /// The episode was cut short, by a limit on its length or by a failure.
    pub truncated: bool,
    /// See [`Environment::Info`].
    pub info: I,
}

impl<I> Step<I> {
    /// Whether the episode is over, for either reason.
    #[must_use]
    pub fn is_last(&self) -> bool {
        self.terminated || self.truncated
    }
}
