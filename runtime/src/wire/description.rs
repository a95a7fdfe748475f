//! Describes methods and types to another build, in which their ids and their paths may be others.

use super::Method;
use crate::sync::lock;
use crate::sys::ProcessLocal;
use serde::{Deserialize, Serialize};
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Mutex;

/// The parts of a [`Method`] that two builds compare. The codec checks the types, value by value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Description {
    pub(crate) id: u16,
    pub(crate) name: String,
    arguments: Vec<String>,
    streams: bool,
    callbacks: u16,
}

impl Description {
    pub(crate) fn of(method: &Method) -> Self {
        Self {
            id: method.id,
            name: method.name.into(),
            arguments: method.arguments.iter().map(|name| name.to_string()).collect(),
            streams: method.streams,
            callbacks: method.callbacks,
        }
    }

    /// A method that has its id and its name, for a process that knows nothing else of it. Such methods are
    /// never freed, so this gives `None` once there are more, or for a longer name, than a program could need.
    pub(crate) fn intern(self) -> Option<&'static Method> {
        const MOST: usize = 1 << 16;
        const LONGEST_NAME: usize = 1024;
        static KNOWN: ProcessLocal<Mutex<BTreeMap<(u16, String), &Method>>> = ProcessLocal::new();
        let mut known = lock(KNOWN.get());
        let has_room = known.len() < MOST && self.name.len() <= LONGEST_NAME;
        match known.entry((self.id, self.name)) {
            Entry::Occupied(entry) => Some(entry.get()),
            Entry::Vacant(entry) if has_room => {
                let method = Method { id: self.id, ..Method::named(entry.key().1.clone().leak()) };
                Some(entry.insert(Box::leak(method.into())))
            }
            Entry::Vacant(_) => None,
        }
    }

    /// The id of this method's counterpart among the `others`, or what stands in the way of a call.
    pub(crate) fn find_among(&self, others: &[Self]) -> Result<u16, String> {
        let name = &self.name;
        // The runtime calls `save` and `restore` by their role, whatever they are named.
        if Method::is_hook(self.id) {
            let has_it = others.iter().any(|other| other.id == self.id);
            return if has_it { Ok(self.id) } else { Err("it saves no state".into()) };
        }
        let is_namesake = |other: &&Self| other.name == *name && !Method::is_hook(other.id);
        let other = others.iter().find(is_namesake).ok_or_else(|| format!("it has no `{name}`"))?;
        let has_moved = |(place, argument): &(usize, &String)| {
            let theirs = other.arguments.iter().position(|theirs| theirs == *argument);
            theirs.is_some_and(|theirs| theirs != *place)
        };
        if other.streams != self.streams {
            Err(format!("`{name}` streams in only one of the two"))
        } else if other.callbacks != self.callbacks {
            Err(format!("`{name}` takes another number of callbacks"))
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

/// What `type_name` gives, with its type arguments but with no module paths.
pub(crate) fn without_paths(type_name: &str) -> String {
    bare_parts(type_name).collect()
}

pub(super) fn bare_parts(type_name: &str) -> impl Iterator<Item = &str> {
    parts(type_name).map(|path| path.rsplit(':').next().unwrap_or(path))
}

/// Whether a `type_name` has only types of Rust's own, and so says how a value of it is encoded.
pub(crate) fn names_only_std(type_name: &str) -> bool {
    let root = |path| str::split_once(path, "::").map(|(root, _)| root);
    parts(type_name).all(|path| matches!(root(path), None | Some("core" | "alloc" | "std")))
}

fn parts(type_name: &str) -> impl Iterator<Item = &str> {
    type_name.split_inclusive(['<', '>', ',', ';', '(', ')', '[', ']', '&', ' '])
}
