//! The values that an observation or an action can take.

use super::Part;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::RangeInclusive;

/// A set of observations or actions, as in Gymnasium. Arrays are flat, in row-major order.
///
/// The constructors refuse nonsense. A space that is edited or deserialized into nonsense does no
/// harm: no method panics, and an element that lacks a bound has no values.
///
/// ```
/// use procworker::vec_env::Space;
///
/// let screen = Space::bounded(&[84, 84, 3], 0, 255);
/// assert_eq!((screen.shape(), screen.size()), (vec![84, 84, 3], 21_168));
/// assert_eq!(screen.to_string(), "Box(0, 255, [84, 84, 3])");
///
/// let pad = Space::multi_discrete(&[5, 2]);
/// assert!(pad.contains(&[4, 1]) && !pad.contains(&[4, 2]));
/// assert!(matches!(Space::discrete(6), Space::Discrete { n: 6, .. }));
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Space {
    /// One whole number.
    #[non_exhaustive]
    Discrete {
        /// The number is in `0..n`.
        n: usize,
    },
    /// An array of numbers, each between its bounds, which count as inside.
    #[non_exhaustive]
    Box {
        /// The length of each axis.
        shape: Vec<usize>,
        /// The least value of each element.
        low: Vec<f64>,
        /// The greatest value of each element.
        high: Vec<f64>,
    },
    /// Several whole numbers.
    #[non_exhaustive]
    MultiDiscrete {
        /// Number `i` is in `0..counts[i]`.
        counts: Vec<usize>,
    },
    /// An array of zeros and ones.
    #[non_exhaustive]
    MultiBinary {
        /// The length of each axis.
        shape: Vec<usize>,
    },
    /// Named parts, each with its own element type. One value is one struct, which holds them all.
    #[non_exhaustive]
    Dict {
        /// The parts, in the order given.
        parts: Vec<Part>,
    },
    /// Elements that the environment lays out in a way of its own.
    #[non_exhaustive]
    Opaque {
        /// How many there are.
        size: usize,
        /// The layout, in words.
        description: String,
    },
}

impl Space {
    /// One of `0..n`.
    ///
    /// # Panics
    /// If `n` is 0.
    #[track_caller]
    #[must_use]
    pub fn discrete(n: usize) -> Self {
        assert!(n > 0, "a discrete space needs at least one value");
        Self::Discrete { n }
    }

    /// A box whose elements all have the same bounds, which may be infinite.
    ///
    /// # Panics
    /// Unless `low <= high`.
    #[track_caller]
    #[must_use]
    pub fn bounded<T: Into<f64> + Copy>(shape: &[usize], low: T, high: T) -> Self {
        Self::bounded_each(shape, &vec![low; product(shape)], &vec![high; product(shape)])
    }

    /// A box with bounds for each element.
    ///
    /// # Panics
    /// Unless there is a pair of bounds for each element, with `low <= high`.
    #[track_caller]
    #[must_use]
    pub fn bounded_each<T: Into<f64> + Copy>(shape: &[usize], low: &[T], high: &[T]) -> Self {
        let [low, high] = [low, high].map(|all| Vec::from_iter(all.iter().map(|&one| one.into())));
        let size = product(shape);
        assert!(
            low.len() == size && high.len() == size,
            "a box of shape {shape:?} needs {size} low and {size} high bounds"
        );
        for (low, high) in low.iter().zip(&high) {
            assert!(low <= high, "a box cannot reach from {low} to {high}");
        }
        Self::Box { shape: shape.to_vec(), low, high }
    }

    /// One of `0..count` for each of `counts`.
    ///
    /// # Panics
    /// If a count is 0.
    #[track_caller]
    #[must_use]
    pub fn multi_discrete(counts: &[usize]) -> Self {
        assert!(!counts.contains(&0), "each part of a discrete space needs at least one value");
        Self::MultiDiscrete { counts: counts.to_vec() }
    }

    /// An array of zeros and ones.
    #[must_use]
    pub fn multi_binary(shape: &[usize]) -> Self {
        Self::MultiBinary { shape: shape.to_vec() }
    }

    /// The fields of a struct, each with a space of its own. [`Part`] has an example.
    ///
    /// As an observation space it is checked against the environment's `Element` at the spawn.
    ///
    /// # Panics
    /// If there are no parts, or two have the same name.
    #[track_caller]
    #[must_use]
    pub fn dict(parts: impl IntoIterator<Item = Part>) -> Self {
        let parts = Vec::from_iter(parts);
        assert!(!parts.is_empty(), "a dict needs at least one part");
        for (index, name) in parts.iter().map(Part::name).enumerate() {
            let is_new = parts[..index].iter().all(|earlier| earlier.name() != name);
            assert!(is_new, "a dict cannot have two parts named `{name}`");
        }
        Self::Dict { parts }
    }

    /// `size` elements in a layout that is chosen at run time. Environments agree if their `description`s do.
    /// It contains no values, and cannot be sampled.
    ///
    /// ```
    /// let space = procworker::vec_env::Space::opaque(12, "a count, then two floats");
    /// assert_eq!((space.size(), space.to_string().as_str()), (12, "a count, then two floats"));
    /// ```
    #[must_use]
    pub fn opaque(size: usize, description: impl Into<String>) -> Self {
        Self::Opaque { size, description: description.into() }
    }

    /// The length of each axis of one value. A discrete space and a dict have no axes.
    #[must_use]
    pub fn shape(&self) -> Vec<usize> {
        match self {
            Self::Discrete { .. } | Self::Dict { .. } => Vec::new(),
            Self::Box { shape, .. } | Self::MultiBinary { shape } => shape.clone(),
            Self::MultiDiscrete { counts } => vec![counts.len()],
            Self::Opaque { size, .. } => vec![*size],
        }
    }

    /// How many elements one value has.
    #[must_use]
    pub fn size(&self) -> usize {
        product(&self.shape())
    }

    /// Whether these are the elements of one of its values. For `f32`s, a box's bounds are rounded to
    /// `f32` first, as Gymnasium's are. A dict contains none: ask the space of each part.
    #[must_use]
    pub fn contains<T: Into<f64> + Copy>(&self, elements: &[T]) -> bool {
        let is_below = |x: f64, n: usize| x.fract() == 0.0 && (0.0..n as f64).contains(&x);
        let is_single = typeid::of::<T>() == std::any::TypeId::of::<f32>();
        let round = |bound: &f64| if is_single { f64::from(*bound as f32) } else { *bound };
        let fits = |(i, x): (usize, f64)| match self {
            Self::Discrete { n } => is_below(x, *n),
            Self::Box { low, high, .. } => low
                .get(i)
                .zip(high.get(i))
                .is_some_and(|(low, high)| (round(low)..=round(high)).contains(&x)),
            Self::MultiDiscrete { counts } => is_below(x, counts[i]),
            Self::MultiBinary { .. } => is_below(x, 2),
            Self::Dict { .. } | Self::Opaque { .. } => false,
        };
        elements.len() == self.size() && elements.iter().map(|&x| x.into()).enumerate().all(fits)
    }

    /// As [`contains`](Self::contains), for any integers, such as `usize` and `i64`. No digit is
    /// lost in the comparison.
    ///
    /// ```
    /// let space = procworker::vec_env::Space::discrete(6);
    /// assert!(space.contains_integers(&[5usize]) && !space.contains_integers(&[-1i64]));
    /// ```
    #[must_use]
    pub fn contains_integers<T: TryInto<i128> + Copy>(&self, elements: &[T]) -> bool {
        let fits = |(index, &x): (usize, &T)| {
            x.try_into().is_ok_and(|x| self.integers(index).is_some_and(|all| all.contains(&x)))
        };
        elements.len() == self.size() && elements.iter().enumerate().all(fits)
    }

    /// The whole numbers that the element at `index` can be. `None` if it has no bounds.
    pub(super) fn integers(&self, index: usize) -> Option<RangeInclusive<i128>> {
        let below = |n: usize| 0..=n as i128 - 1;
        match self {
            Self::Discrete { n } => Some(below(*n)),
            Self::Box { low, high, .. } => {
                let low = low.get(index)?;
                let high = high.get(index)?;
                (low <= high).then(|| low.ceil() as i128..=high.floor() as i128)
            }
            Self::MultiDiscrete { counts } => counts.get(index).copied().map(below),
            Self::MultiBinary { .. } => Some(below(2)),
            Self::Dict { .. } | Self::Opaque { .. } => None,
        }
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let brief = |bounds: &[f64]| match bounds {
            [first, rest @ ..] if rest.iter().all(|bound| bound == first) => first.to_string(),
            _ => format!("{bounds:?}"),
        };
        match self {
            Self::Discrete { n } => write!(f, "Discrete({n})"),
            Self::Box { shape, low, high } => {
                write!(f, "Box({}, {}, {shape:?})", brief(low), brief(high))
            }
            Self::MultiDiscrete { counts } => write!(f, "MultiDiscrete({counts:?})"),
            Self::MultiBinary { shape } => write!(f, "MultiBinary({shape:?})"),
            Self::Opaque { description, .. } => f.write_str(description),
            Self::Dict { parts } => {
                let show = |part: &Part| {
                    format!("{}: {} of {}", part.name(), part.space(), part.element())
                };
                write!(f, "Dict({})", Vec::from_iter(parts.iter().map(show)).join(", "))
            }
        }
    }
}

fn product(shape: &[usize]) -> usize {
    shape.iter().fold(1, |size, &axis| size.saturating_mul(axis))
}
