//! Stands in for `linux/sandbox/` where this process cannot watch over a sandbox.

use super::{Descent, Orders, Policy, Resource};
use crate::error::{Error, Result};
use std::io;
use std::sync::Arc;
use std::task::Waker;

/// No process is confined here, so this type has no values.
#[derive(Debug)]
pub(crate) enum Confinement {}

impl Confinement {
    pub(crate) fn new(
        _: &Policy,
        _pid: u32,
        _: Descent,
        _: Waker,
    ) -> Result<(Arc<Self>, Orders, Vec<Resource>)> {
        Err(Error::config(if cfg!(feature = "sandbox") {
            "a sandbox needs Linux on x86-64 or aarch64"
        } else {
            "a sandbox needs procworker's feature `sandbox` in the program that starts the worker"
        }))
    }

    pub(crate) fn listen(&self, _: Resource) -> io::Result<()> {
        match *self {}
    }

    pub(crate) fn activity(&self) -> u64 {
        match *self {}
    }

    pub(crate) fn take_refusals(&self) -> Vec<String> {
        match *self {}
    }

    pub(crate) fn allow_fork(&self) {
        match *self {}
    }

    pub(crate) fn on_idle(&self) {
        match *self {}
    }

    pub(crate) fn on_built(&self) {
        match *self {}
    }

    pub(crate) fn is_kept(_pid: u32) -> bool {
        false
    }

    pub(crate) fn memory_in_files(&self) -> u64 {
        match *self {}
    }

    pub(crate) fn accept_sealed(&self, _: Resource) -> Option<(Resource, u64)> {
        match *self {}
    }
}
