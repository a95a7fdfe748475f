//! The parts of a `Dict` space, and the check that they fit a row.

use super::{ElementType, Space};
use crate::error::{Error, Result};
use bytemuck::Pod;
use serde::{Deserialize, Serialize};
use std::any;
use std::ops::Range;

/// One named part of a [`Space::dict`]: a field of a struct, and the values that it can take.
///
/// The struct is `#[repr(C)]` and [`Pod`], which the crate `bytemuck` derives. A field that no part
/// names, such as padding, is not part of the value. A part knows its struct by the type's name, so one
/// that has been serialized holds only within the same build.
///
/// ```
/// use procworker::vec_env::{ElementType, Part, Space};
///
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct View { image: [[u8; 8]; 8], speed: f32, mask: [u8; 4] }
///
/// let speed = Part::new("speed", Space::bounded(&[], 0, 30), |view: &View| std::slice::from_ref(&view.speed));
/// assert_eq!((speed.element(), speed.offset()), (ElementType::F32, 64));
///
/// let space = Space::dict([
///     Part::new("image", Space::bounded(&[8, 8], 0, 255), |view: &View| view.image.as_flattened()),
///     speed,
///     Part::new("mask", Space::multi_binary(&[4]), |view: &View| &view.mask),
/// ]);
/// assert!(space.sample::<View>(7)?[0].speed <= 30.0);
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    name: String,
    space: Space,
    element: ElementType,
    offset: usize,
    /// How many numbers the field has.
    len: usize,
    /// The name of the struct's type.
    owner: String,
}

impl Part {
    /// The part whose numbers `field` picks out of an `R`.
    ///
    /// # Panics
    /// Unless `field` gives primitive numbers that lie in the struct.
    #[track_caller]
    #[must_use]
    pub fn new<R: Pod, T: Pod>(
        name: impl Into<String>,
        space: Space,
        field: fn(&R) -> &[T],
    ) -> Self {
        let name = name.into();
        let owner = any::type_name::<R>().to_owned();
        let Some(element) = ElementType::of::<T>() else {
            let found = any::type_name::<T>();
            panic!("the part `{name}` is made of `{found}`; give a flat slice of numbers")
        };
        // The struct is boxed, since one that holds an image may be too large for the stack.
        let row = bytemuck::zeroed_box::<R>();
        let numbers = field(&row);
        let offset = numbers.as_ptr().addr().wrapping_sub((&raw const *row).addr());
        let is_inside = offset.saturating_add(size_of_val(numbers)) <= size_of::<R>();
        assert!(is_inside, "the part `{name}` lies outside `{owner}`; give one of its fields");
        Self { name, space, element, offset, len: numbers.len(), owner }
    }

    /// Its key in the dict.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The values that it can take.
    #[must_use]
    pub fn space(&self) -> &Space {
        &self.space
    }

    /// The type of its numbers.
    #[must_use]
    pub fn element(&self) -> ElementType {
        self.element
    }

    /// How many bytes of the struct lie before it.
    #[must_use]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Its bytes in an `R`. `Config` if it does not describe a field of one.
    pub(super) fn bytes_in<R>(&self) -> Result<Range<usize>> {
        let Self { name, space, element, offset, len, owner } = self;
        let row = any::type_name::<R>();
        let size = space.size();
        let end = offset.saturating_add(len.saturating_mul(element.size()));
        let cause = if owner != row {
            format!("is a field of `{owner}`, but a row is a `{row}`; use one type for both")
        } else if let Space::Dict { .. } = space {
            "is a dict too; make its parts those of the outer one".to_owned()
        } else if size != *len {
            format!("has {len} number(s), but its space {space} has {size}; make them agree")
        } else if end > size_of::<R>() {
            format!("lies outside `{row}`; make it with `Part::new`")
        } else {
            return Ok(*offset..end);
        };
        Err(Error::config(format!("the dict's part `{name}` {cause}")))
    }
}

impl Space {
    /// Refuses a dict whose parts are not separate fields of an `R`.
    pub(super) fn check_rows<R>(&self) -> Result<()> {
        let Self::Dict { parts } = self else { return Ok(()) };
        let places = parts.iter().map(|part| Ok((part.bytes_in::<R>()?, &part.name)));
        let mut places = places.collect::<Result<Vec<_>>>()?;
        places.sort_by_key(|(bytes, _)| (bytes.start, bytes.end));
        match places.windows(2).find(|pair| pair[0].0.end > pair[1].0.start) {
            Some([(_, first), (_, second)]) => Err(Error::config(format!(
                "the dict's parts `{first}` and `{second}` overlap; give each a field of its own"
            ))),
            _ => Ok(()),
        }
    }
}
