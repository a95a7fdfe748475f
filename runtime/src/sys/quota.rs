//! Waits out the system's bound on the resources that all of one user's messages may hold.
//!
//! Any process of the user can make room, and none tells of it. So a sender just tries again.

use super::{Control, Resource, is_over_quota};
use std::io;
use std::time::{Duration, Instant};

/// Decides for how long one sender tries again.
#[derive(Debug, Default)]
pub(crate) struct QuotaWait {
    /// The first and the latest of the refusals in a row.
    refused: Option<(Instant, Instant)>,
}

/// The library's own messages free their share within moments. Another program's may never.
const LONGEST: Duration = Duration::from_secs(5);

impl QuotaWait {
    /// The time between two attempts.
    pub(crate) const PAUSE: Duration = Duration::from_millis(2);

    /// Takes the outcome of a send. Once one message has waited in vain, those right behind it do not wait.
    pub(crate) fn should_retry(&mut self, sent: &io::Result<()>) -> bool {
        if !sent.as_ref().is_err_and(is_over_quota) {
            self.refused = None;
            return false;
        }
        let now = Instant::now();
        let recent = self.refused.filter(|(_, latest)| now - *latest < LONGEST);
        let first = recent.map_or(now, |(first, _)| first);
        self.refused = Some((first, now));
        now - first < LONGEST
    }

    /// Like `Control::send`, but it blocks for as long as that is worth trying again.
    pub(crate) fn send(control: &Control, bytes: &[u8], resources: &[&Resource]) -> io::Result<()> {
        Self::default().repeat(|| control.send(bytes, resources))
    }

    /// Blocks, and repeats `send` for as long as that is worth it.
    pub(crate) fn repeat(&mut self, send: impl Fn() -> io::Result<()>) -> io::Result<()> {
        loop {
            let sent = send();
            if !self.should_retry(&sent) {
                return sent;
            }
            std::thread::sleep(Self::PAUSE);
        }
    }
}
