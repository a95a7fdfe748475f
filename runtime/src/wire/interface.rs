//! Matches the methods of a worker type in one build with those in another, by name.

use super::{Description, Method, without_paths};
use crate::error::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What one build tells another of a worker type.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Interface {
    /// The name has type arguments but no module paths, which may differ between programs.
    pub(crate) name: String,
    constructors: Vec<Description>,
    /// The getters and the methods that save and restore are among these.
    methods: Vec<Description>,
}

/// For the id of each of the caller's methods: its id in the worker, or why it cannot be called there.
#[derive(Debug)]
pub(crate) struct Translation(BTreeMap<u16, Result<u16>>);

impl Interface {
    pub(crate) fn new(type_name: &str, constructors: &[&Method], methods: &[&Method]) -> Self {
        Self {
            name: without_paths(type_name),
            constructors: constructors.iter().copied().map(Description::of).collect(),
            methods: methods.iter().copied().map(Description::of).collect(),
        }
    }

    /// How the calls of this interface reach a `worker` that runs in `place`. It fails if this type saves its state
    /// and the worker's does not.
    pub(crate) fn translate(&self, worker: &Self, place: &str) -> Result<Translation> {
        let find = |method: &Description| (method.id, self.find(method, &worker.methods, place));
        let methods = BTreeMap::from_iter(self.methods.iter().map(find));
        for hook in [Method::SAVE, Method::RESTORE] {
            if let Some(Err(error)) = methods.get(&hook) {
                return Err(error.clone());
            }
        }
        Ok(Translation(methods))
    }

    /// The id that `constructor` has in that `worker`.
    #[cfg(feature = "net")]
    pub(crate) fn find_constructor(
        &self,
        constructor: &Method,
        worker: &Self,
        place: &str,
    ) -> Result<u16> {
        self.find(&Description::of(constructor), &worker.constructors, place)
    }

    fn find(&self, method: &Description, among: &[Description], place: &str) -> Result<u16> {
        method.find_among(among).map_err(|difference| {
            let cause = format!("{place} runs another build of `{}`: {difference}", self.name);
            Error::new(ErrorKind::Protocol, cause)
        })
    }
}

impl Translation {
    /// How many methods cannot be called.
    #[cfg(feature = "net")]
    pub(crate) fn gaps(&self) -> usize {
        self.0.values().filter(|id| id.is_err()).count()
    }

    #[inline]
    pub(crate) fn get(&self, method: u16) -> Result<u16> {
        let unknown =
            || Err(Error::new(ErrorKind::Protocol, "the call names no method of its type"));
        self.0.get(&method).map_or_else(unknown, Clone::clone)
    }
}
