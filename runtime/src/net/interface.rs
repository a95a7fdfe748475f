//! Matches the methods of a worker type in this build with those in another, by name.

use crate::Worker;
use crate::wire::Method;
use crate::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What one build tells another of a worker type.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Interface {
    /// The name has type arguments but no module paths, which may differ between programs.
    pub(super) name: String,
    constructors: Vec<Function>,
    /// The getters and the methods that save and restore are among these.
    methods: Vec<Function>,
}

/// The parts of a [`Method`] that two builds compare. The codec checks the types, value by value.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Function {
    id: u16,
    name: String,
    arguments: Vec<String>,
    streams: bool,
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
        let words = std::any::type_name::<W>().split_inclusive(|c: char| "<>,;()[]& ".contains(c));
        Self {
            name: words.map(|path| path.rsplit("::").next().unwrap_or(path)).collect(),
            constructors: W::constructors().into_iter().map(Function::of).collect(),
            methods: W::methods().into_iter().map(Function::of).collect(),
        }
    }

    /// How to call a worker of the `other` build. It fails if `constructor` could not start one there.
    pub(super) fn translate(&self, other: &Self, constructor: &Method) -> Result<Translation> {
        let find = |ours: &Function, among| {
            ours.find_among(among).map_err(|difference| {
                let cause = format!("the host runs another build of `{}`: {difference}", self.name);
                Error::new(ErrorKind::Protocol, cause)
            })
        };
        let constructor = find(&Function::of(constructor), &other.constructors)?;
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

impl Function {
    fn of(method: &Method) -> Self {
        Self {
            id: method.id,
            name: method.name.into(),
            arguments: method.arguments.iter().map(|name| name.to_string()).collect(),
            streams: method.streams,
        }
    }

    /// The id of its counterpart, or what stands in the way of a call.
    fn find_among(&self, others: &[Self]) -> Result<u16, String> {
        let name = &self.name;
        // The runtime calls these two by their role, whatever they are named.
        if Method::is_hook(self.id) {
            let has_it = others.iter().any(|other| other.id == self.id);
            return if has_it { Ok(self.id) } else { Err("it saves no state".into()) };
        }
        let is_namesake = |other: &&Self| other.name == *name && !Method::is_hook(other.id);
        let other = others.iter().find(is_namesake).ok_or_else(|| format!("it has no `{name}`"))?;
        let has_moved = |(place, argument): &(usize, &String)| {
            other
                .arguments
                .iter()
                .position(|theirs| theirs == *argument)
                .is_some_and(|at| at != *place)
        };
        if other.streams != self.streams {
            Err(format!("`{name}` streams in only one of the two"))
        } else if Method::is_read_only(other.id) != Method::is_read_only(self.id) {
            // Both sides must agree on what is saved, and on which panics are undone.
            Err(format!("`{name}` is a getter or `read_only` in only one of the two"))
        } else if let Some((_, argument)) = self.arguments.iter().enumerate().find(has_moved) {
            Err(format!("`{name}` takes `{argument}` in another place"))
        } else {
            Ok(other.id)
        }
    }
}
