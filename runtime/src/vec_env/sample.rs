//! Draws a random value from a space.

use super::split_mix::SplitMix;
use super::{ElementType, Space};
use crate::error::{Error, Result};
use bytemuck::Pod;
use std::any;
use std::f64::consts::TAU;

impl Space {
    /// The elements of a random value. In one build, the same `seed` gives the same value. Neighbouring
    /// seeds give unrelated ones.
    ///
    /// `T` is a number type, or for a dict its struct. As in Gymnasium, an element is uniform between
    /// two bounds, exponential from one, and normal if it has none.
    ///
    /// # Errors
    /// `Config` if `T` is another type, or cannot hold every value of a discrete space or any of a box.
    ///
    /// # Examples
    /// ```
    /// use procworker::vec_env::Space;
    ///
    /// let torques = Space::bounded(&[3], -1.0, 1.0);
    /// assert!(torques.contains(&torques.sample::<f32>(7)?));
    /// assert!(Space::discrete(6).sample::<usize>(7)?[0] < 6);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn sample<T: Pod>(&self, seed: u64) -> Result<Vec<T>> {
        let refuse = |cause| Error::config(format!("cannot sample {self}: {cause}"));
        self.check_rows::<T>()?;
        let mut value = bytemuck::allocation::try_zeroed_vec::<T>(self.size())
            .map_err(|()| refuse("there is no memory for one value; use a smaller space".into()))?;
        let bytes = bytemuck::cast_slice_mut(&mut value);
        let random = &mut SplitMix(SplitMix(seed).next());
        let mut fill = |space: &Self, element: ElementType, bytes: &mut [u8]| -> Result<()> {
            let unfit = || refuse(format!("its values do not fit `{element}`; use another type"));
            for (index, place) in bytes.chunks_exact_mut(element.size()).enumerate() {
                let number = space.draw(index, element, random).ok_or_else(unfit)?;
                place.copy_from_slice(&number[..place.len()]);
            }
            Ok(())
        };
        match (self, ElementType::of::<T>()) {
            (Self::Dict { parts }, _) => {
                for part in parts {
                    fill(part.space(), part.element(), &mut bytes[part.bytes_in::<T>()?])?;
                }
            }
            (_, Some(element)) => fill(self, element, bytes)?,
            (_, None) => {
                return Err(refuse(format!("`{}` is no number; use one", any::type_name::<T>())));
            }
        }
        Ok(value)
    }

    /// The little-endian bytes of a random element for the place `index`. `None` if there is none.
    fn draw(&self, index: usize, element: ElementType, random: &mut SplitMix) -> Option<[u8; 8]> {
        let of_float = |x: f64| match element {
            ElementType::F32 => u64::from((x as f32).to_bits()).to_le_bytes(),
            _ => x.to_le_bytes(),
        };
        let (first, last) = self.integers(index)?.into_inner();
        let bounds = match self {
            Self::Box { low, high, .. } => Some((low[index], high[index])),
            _ if last > element.last_exact() => return None,
            _ => None,
        };
        let Some((least, most)) = element.integers().map(|all| all.into_inner()) else {
            return Some(of_float(match bounds {
                Some((low, high)) => draw_real(low, high, random),
                None => draw_integer(first, last, random)? as f64,
            }));
        };
        let first = first.max(least);
        let last = last.min(most);
        let number = match bounds {
            Some((low, high)) if first <= last && (low.is_infinite() || high.is_infinite()) => {
                (draw_real(low, high, random).round() as i128).clamp(first, last)
            }
            _ => draw_integer(first, last, random)?,
        };
        Some((number as u64).to_le_bytes())
    }
}

fn draw_integer(first: i128, last: i128, random: &mut SplitMix) -> Option<i128> {
    (first <= last).then(|| first + random.below((last - first + 1) as u128) as i128)
}

fn draw_real(low: f64, high: f64, random: &mut SplitMix) -> f64 {
    let fraction = random.fraction();
    match (low.is_finite(), high.is_finite()) {
        // `high - low` could overflow.
        (true, true) => low * (1.0 - fraction) + high * fraction,
        (true, false) => low - fraction.ln(),
        (false, true) => high + fraction.ln(),
        (false, false) => (-2.0 * fraction.ln()).sqrt() * (TAU * random.fraction()).cos(),
    }
    .clamp(low, high)
}
