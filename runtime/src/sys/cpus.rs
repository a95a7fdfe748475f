//! A set of CPUs, as it travels to a worker.

use serde::{Deserialize, Serialize};

/// One bit for each CPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cpus(Box<[u64; Self::MOST / 64]>);

impl Cpus {
    /// How many CPUs the C library's sets have room for.
    pub(crate) const MOST: usize = 1024;

    /// The error is the first CPU whose number is too high for a set.
    pub(crate) fn new(list: impl IntoIterator<Item = usize>) -> Result<Self, usize> {
        let mut cpus = Self::default();
        for cpu in list {
            *cpus.0.get_mut(cpu / 64).ok_or(cpu)? |= 1 << (cpu % 64);
        }
        Ok(cpus)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = usize> {
        (0..Self::MOST).filter(|cpu| self.0[cpu / 64] >> (cpu % 64) & 1 == 1)
    }
}
