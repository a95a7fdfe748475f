//! Compiles generated code under the harshest lints. Each `expect` is for the code written here.
#![forbid(unsafe_code, missing_docs, missing_debug_implementations, dead_code, unused_imports)]
#![forbid(unused_variables, unused_qualifications, unreachable_pub, deprecated)]
#![deny(warnings, future_incompatible, nonstandard_style, rust_2018_idioms, unused)]
#![deny(let_underscore_drop, missing_copy_implementations, redundant_imports, redundant_lifetimes)]
#![deny(single_use_lifetimes, trivial_casts, trivial_numeric_casts, unit_bindings)]
#![deny(unnameable_types, unused_lifetimes, unused_results, variant_size_differences)]
#![deny(clippy::all, clippy::pedantic, clippy::nursery, clippy::restriction)]
#![expect(
    clippy::blanket_clippy_restriction_lints,
    clippy::implicit_return,
    clippy::arbitrary_source_item_ordering,
    clippy::missing_inline_in_public_items,
    clippy::question_mark_used,
    clippy::single_call_fn,
    reason = "no ordinary code can please these"
)]

use core::future;
use procworker::worker;
use std::path::Path;
use std::{fs, io};

/// A public worker.
#[worker]
#[derive(Debug)]
pub struct Journal {
    /// All that was written.
    #[worker(get)]
    text: String,
}

#[worker]
impl Journal {
    /// An empty journal.
    #[must_use]
    pub const fn empty() -> Self {
        Self { text: String::new() }
    }

    /// Reads a journal.
    ///
    /// # Errors
    /// If the file cannot be read.
    pub fn load(path: &Path) -> io::Result<Self> {
        fs::read_to_string(path).map(|text| Self { text })
    }

    /// Writes the journal to where [`Self::load`] finds it.
    ///
    /// # Errors
    /// If the file cannot be written.
    #[worker(flatten, timeout = "100000s")]
    pub fn save(&self, path: &Path) -> io::Result<()> {
        fs::write(path, &self.text)
    }

    /// Replaces the text.
    pub fn replace(&mut self, text: String, _padding: [[u64; 32]; 4]) {
        self.text = text;
    }

    /// The text without its margins.
    #[must_use]
    pub fn trimmed(&self) -> &str {
        self.text.trim()
    }

    /// Each line of the text.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.text.lines().map(String::from)
    }

    /// The length of the text, in time.
    pub async fn measure(&self) -> usize {
        future::ready(self.text.len()).await
    }

    /// A journal of its own, with the same text.
    #[must_use]
    pub fn copy(&self) -> JournalProxy {
        procworker::object(Self { text: self.text.clone() })
    }

    /// Adds the lines that are `wanted` and none of the `known` to a list.
    pub fn gather<F: FnMut(&str) -> bool>(
        &self,
        into: &mut Vec<String>,
        known: Option<&[&str]>,
        mut wanted: F,
    ) {
        let is_new = |line: &&str| known.is_none_or(|lines| !lines.contains(line));
        into.extend(self.text.lines().filter(is_new).filter(|line| wanted(line)).map(String::from));
    }

    /// Adds to the text.
    pub fn append<T: Into<String>>(&mut self, more: T) {
        self.text.push_str(&more.into());
    }

    /// Whether the text has these bytes.
    #[must_use]
    #[expect(clippy::ptr_arg, reason = "the proxy repeats this signature")]
    pub fn equals(&self, bytes: &Vec<u8>) -> bool {
        self.text.bytes().eq(bytes.iter().copied())
    }
}

/// A generic worker.
#[worker]
#[derive(Debug)]
pub struct Stack<T> {
    /// The newest is last.
    #[worker(get)]
    items: Vec<T>,
}

#[worker(codec = "self-describing")]
impl<T> Stack<T> {
    /// Takes the newest item.
    pub fn pop(&mut self) -> Option<T> {
        self.items.pop()
    }
}

/// A trait of workers.
#[worker]
pub trait Sim {
    /// Takes one step.
    fn step(&mut self, forces: &[f32]) -> f32;

    /// The steps so far.
    fn history(&self) -> impl Iterator<Item = f32>;
}

/// A private worker, most of whose proxy is never used.
#[worker]
struct Hidden {
    /// How often it was called.
    #[worker(get)]
    calls: u8,
}

#[worker]
impl Hidden {
    /// Has had no calls.
    pub(crate) const fn fresh() -> Self {
        Self { calls: 0 }
    }

    /// Counts a call.
    pub(crate) const fn bump(&mut self, by: u8) {
        self.calls = self.calls.saturating_add(by);
    }

    /// Forgets the calls.
    pub(crate) const fn reset(&mut self) {
        self.calls = 0;
    }
}

/// Calls the private worker.
///
/// # Errors
/// If it cannot be started.
pub fn bump_once() -> procworker::Result<()> {
    HiddenProxy::fresh().spawn()?.bump(1)
}

/// A worker with a method that only this crate may call.
///
/// ```
/// let _ = procworker_strict_lints::VaultRequest::Knock;
/// ```
///
/// ```compile_fail,E0603
/// let _ = procworker_strict_lints::VaultRequest::Open;
/// ```
#[worker]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Vault;

#[worker]
#[expect(
    clippy::unused_self,
    clippy::trivially_copy_pass_by_ref,
    reason = "only its visibility matters"
)]
impl Vault {
    /// Anyone may.
    pub const fn knock(&self) {}

    /// Only this crate may.
    pub(crate) const fn open(&self) {}
}
