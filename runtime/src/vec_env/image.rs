//! What an environment renders.

use serde::{Deserialize, Serialize};

/// A picture in 8-bit RGB. In Python it is an array of the shape `(height, width, 3)`.
///
/// ```
/// use procworker::vec_env::Image;
///
/// let flag = Image::from_fn(3, 2, |_x, y| if y == 0 { [255; 3] } else { [255, 0, 0] });
/// assert_eq!((flag.width(), flag.height(), flag.pixels()[3]), (3, 2, [255, 0, 0]));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    width: usize,
    height: usize,
    pixels: Vec<[u8; 3]>,
}

impl Image {
    /// The image that has these `pixels`, row by row from the top left.
    ///
    /// # Panics
    /// Unless there are `width * height` of them.
    #[track_caller]
    #[must_use]
    pub fn new(width: usize, height: usize, pixels: Vec<[u8; 3]>) -> Self {
        let count = pixels.len();
        let fits = width.checked_mul(height) == Some(count);
        assert!(fits, "an image of {width} by {height} cannot have {count} pixel(s)");
        Self { width, height, pixels }
    }

    /// The image whose pixels are `colour(x, y)`.
    #[must_use]
    pub fn from_fn(
        width: usize,
        height: usize,
        mut colour: impl FnMut(usize, usize) -> [u8; 3],
    ) -> Self {
        let places = (0..height).flat_map(|y| (0..width).map(move |x| (x, y)));
        Self { width, height, pixels: places.map(|(x, y)| colour(x, y)).collect() }
    }

    /// How many pixels a row has.
    #[must_use]
    pub fn width(&self) -> usize {
        self.width
    }

    /// How many rows it has.
    #[must_use]
    pub fn height(&self) -> usize {
        self.height
    }

    /// Its pixels, row by row from the top left.
    #[must_use]
    pub fn pixels(&self) -> &[[u8; 3]] {
        &self.pixels
    }
}
