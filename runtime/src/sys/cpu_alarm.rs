//! Stands in where the system cannot tell one process that another has run.

use std::task::Waker;
use std::time::Duration;

/// No alarm can be set here, so whoever needs to know has to keep looking.
#[derive(Debug)]
pub(crate) struct CpuAlarm;

impl CpuAlarm {
    pub(crate) fn time_of(_pid: u32) -> Option<Duration> {
        None
    }

    pub(crate) fn past(_pid: u32, _time: Duration, _waker: &Waker) -> Option<Self> {
        None
    }
}
