//! Matches the methods of a worker type in this build with those in another, by name.

use crate::Worker;
use crate::wire::{Description, Method, without_paths};
use crate::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What one build tells another of a worker type.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Interface {
    /// The name has type arguments but no module paths, which may differ between programs.
    pub(super) name: String,
    constructors: Vec<Description>,
    /// The getters and the methods that save and restore are among these.
    methods: Vec<Description>,
}

/// For the id of each method in this build: its id in the other, or why it cannot be called there.
#[derive(Debug)]
pub(super) struct Translation {
    constructor: u16,
    methods: BTreeMap<u16, Result<u16>>,
    has_constructed: bool,
}

impl Interface {
    pub(super) fn of<W: Worker + ?Sized>() -> Self {
        Self {
            name: without_paths(std::any::type_name::<W>()),
            constructors: W::constructors().into_iter().map(Description::of).collect(),
            methods: W::methods().into_iter().map(Description::of).collect(),
        }
    }

    /// How to call a worker of the `other` build. It fails if `constructor` could not start one there.
    pub(super) fn translate(&self, other: &Self, constructor: &Method) -> Result<Translation> {
        let find = |ours: &Description, among| {
            ours.find_among(among).map_err(|difference| {
                let cause = format!("the host runs another build of `{}`: {difference}", self.name);
                Error::new(ErrorKind::Protocol, cause)
            })
        };
        let constructor = find(&Description::of(constructor), &other.constructors)?;
        let methods: BTreeMap<_, _> =
            self.methods.iter().map(|ours| (ours.id, find(ours, &other.methods))).collect();
        for hook in [Method::SAVE, Method::RESTORE] {
            methods.get(&hook).cloned().transpose()?;
        }
        Ok(Translation { constructor, methods, has_constructed: false })
    }
}

impl Translation {
    /// How many methods cannot be called.
    pub(super) fn gaps(&self) -> usize {
        self.methods.values().filter(|id| id.is_err()).count()
    }

    /// The other build's id for the next call of one life, whose first is the constructor's.
    pub(super) fn next_call(&mut self, method: u16) -> Result<u16> {
        if !std::mem::replace(&mut self.has_constructed, true) {
            return Ok(self.constructor);
        }
        self.methods.get(&method).expect("the interface has each method of this build").clone()
    }
}
