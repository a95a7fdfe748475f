//! Reads the keyword arguments of a Python caller.

use procworker::vec_env::{Autoreset, Builder, Environment};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::time::Duration;

pub(crate) struct Options<E: Environment> {
    pub(crate) builder: Builder<E>,
    pub(crate) copy: bool,
}

/// Each mode, and the value of Gymnasium's `AutoresetMode` for it.
pub(crate) const MODES: [(Autoreset, &str); 3] = [
    (Autoreset::NextStep, "NextStep"),
    (Autoreset::SameStep, "SameStep"),
    (Autoreset::Disabled, "Disabled"),
];

impl<E: Environment> Options<E> {
    /// A keyword whose value is `None` changes nothing.
    pub(crate) fn read(
        mut builder: Builder<E>,
        given: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        let mut copy = true;
        for (key, value) in given.into_iter().flatten() {
            let key = key.to_string();
            let refuse =
                |wanted| PyValueError::new_err(format!("`{key}` is {value:?}; give {wanted}"));
            match key.as_str() {
                "autoreset_mode" | "copy" | "workers" | "timeout" if value.is_none() => {}
                "autoreset_mode" => {
                    let wanted = r#"an `AutoresetMode`, "NextStep", "SameStep" or "Disabled""#;
                    builder = builder.autoreset(mode(&value).ok_or_else(|| refuse(wanted))?);
                }
                "copy" => copy = value.extract().map_err(|_| refuse("`True` or `False`"))?,
                "workers" => {
                    builder = builder.workers(value.extract().map_err(|_| refuse("a count"))?);
                }
                "timeout" => {
                    let limit =
                        limit(&value).ok_or_else(|| refuse("a positive number of seconds"))?;
                    builder = builder.timeout(limit);
                }
                _ => {
                    return Err(PyTypeError::new_err(format!(
                        "there is no option `{key}`; there are `autoreset_mode`, `copy`, \
                         `workers` and `timeout`"
                    )));
                }
            }
        }
        Ok(Self { builder, copy })
    }
}

fn mode(value: &Bound<'_, PyAny>) -> Option<Autoreset> {
    let name: String = value.getattr("value").as_ref().unwrap_or(value).extract().ok()?;
    MODES.into_iter().find_map(|(mode, known)| (known == name).then_some(mode))
}

fn limit(value: &Bound<'_, PyAny>) -> Option<Duration> {
    let seconds = value.extract::<f64>().ok().filter(|&seconds| seconds > 0.0)?;
    Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}
