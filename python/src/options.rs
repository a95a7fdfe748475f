//! Reads the keyword arguments of a Python caller.

use procworker::Restart;
use procworker::vec_env::{Autoreset, Builder, Environment};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::time::Duration;

pub(crate) struct Options<E: Environment> {
    pub(crate) builder: Builder<E>,
    pub(crate) copy: bool,
    pub(crate) render_mode: Option<&'static str>,
}

const KEYWORDS: [&str; 8] = [
    "autoreset_mode",
    "copy",
    "max_episode_steps",
    "max_restarts",
    "render_mode",
    "start_timeout",
    "timeout",
    "workers",
];
const RESTART_WINDOW: Duration = Duration::from_secs(60);
const RENDER_MODE: &str = "rgb_array";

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
        let mut render_mode = None;
        for (key, value) in given.into_iter().flatten() {
            let key = key.to_string();
            let refuse =
                |wanted| PyValueError::new_err(format!("`{key}` is {value:?}; give {wanted}"));
            let seconds = || limit(&value).ok_or_else(|| refuse("a positive number of seconds"));
            match key.as_str() {
                known if value.is_none() && KEYWORDS.contains(&known) => {}
                "autoreset_mode" => {
                    let wanted = r#"an `AutoresetMode`, "NextStep", "SameStep" or "Disabled""#;
                    builder = builder.autoreset(mode(&value).ok_or_else(|| refuse(wanted))?);
                }
                "copy" => copy = value.extract().map_err(|_| refuse("`True` or `False`"))?,
                "max_episode_steps" => {
                    builder =
                        builder.max_episode_steps(value.extract().map_err(|_| refuse("a count"))?);
                }
                "max_restarts" => {
                    let count = value.extract().map_err(|_| refuse("a count"))?;
                    builder = builder.restart(Restart::on_crash().limit(count, RESTART_WINDOW));
                }
                "render_mode" if value.eq(RENDER_MODE)? => render_mode = Some(RENDER_MODE),
                "render_mode" => return Err(refuse(r#""rgb_array" or `None`"#)),
                "start_timeout" => builder = builder.start_timeout(seconds()?),
                "timeout" => builder = builder.timeout(seconds()?),
                "workers" => {
                    builder = builder.workers(value.extract().map_err(|_| refuse("a count"))?);
                }
                _ => {
                    let cause = format!("there is no option `{key}`; there are {KEYWORDS:?}");
                    return Err(PyTypeError::new_err(cause));
                }
            }
        }
        Ok(Self { builder, copy, render_mode })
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
