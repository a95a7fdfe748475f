//! Copies an observation into its row, if it is just what its space says. `_hosted.py` sees to any other.

use crate::arrays::{Contents, Dtype, Scalar};
use numpy::PyArrayDescr;
use pyo3::prelude::*;
use std::ops::Range;

/// What this needs of a `Layout` from `_layout.py`.
pub(super) struct RowWriter {
    /// Each dict or tuple, and how many members it has.
    groups: Vec<(Path, usize)>,
    fields: Vec<Field>,
}

struct Field {
    path: Path,
    dtype: Dtype,
    shape: Vec<usize>,
    bytes: Range<usize>,
}

/// The keys that lead to a part of an observation.
type Path = Vec<Py<PyAny>>;

impl RowWriter {
    /// `None` if the layout has loose parts, or an unusual dtype.
    pub(super) fn of(layout: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        if layout.getattr("loose")?.is_truthy()? {
            return Ok(None);
        }
        let mut fields = Vec::new();
        for field in layout.getattr("fields")?.try_iter()? {
            let field = field?;
            let Some(dtype) = Dtype::of(field.getattr("dtype")?.cast::<PyArrayDescr>()?) else {
                return Ok(None);
            };
            fields.push(Field {
                path: field.getattr("path")?.extract()?,
                dtype,
                shape: field.getattr("shape")?.extract()?,
                bytes: field.getattr("offset")?.extract()?..field.getattr("end")?.extract()?,
            });
        }
        Ok(Some(Self { groups: layout.getattr("groups")?.extract()?, fields }))
    }

    /// `None` if the observation needs a closer look. Some of the row may have been written then.
    pub(super) fn write(&self, observation: &Bound<'_, PyAny>, row: &mut [u8]) -> Option<()> {
        for (path, members) in &self.groups {
            if follow(observation, path)?.len().ok()? != *members {
                return None;
            }
        }
        for field in &self.fields {
            field.write(&follow(observation, &field.path)?, &mut row[field.bytes.clone()])?;
        }
        Some(())
    }
}

impl Field {
    fn write(&self, value: &Bound<'_, PyAny>, place: &mut [u8]) -> Option<()> {
        if self.shape.is_empty()
            && let Some(scalar) = Scalar::of_python(value).or_else(|| Scalar::of_numpy(value))
        {
            return (scalar.dtype == self.dtype).then(|| scalar.write(place));
        }
        Contents::read(value, |array| {
            let fits = array.dtype == self.dtype && array.shape == self.shape;
            fits.then(|| place.copy_from_slice(array.bytes))
        })?
    }
}

fn follow<'py>(observation: &Bound<'py, PyAny>, path: &Path) -> Option<Bound<'py, PyAny>> {
    path.iter().try_fold(observation.clone(), |value, key| value.get_item(key).ok())
}
