//! The requests that the library makes of a life for itself, until the link has room for them.

use super::flights::Purpose;
use crate::wire::{Frame, Kind, Method, Packet};
use std::collections::VecDeque;
use std::time::Duration;

/// The library's own requests to one life. They are sent before any call.
#[derive(Default)]
pub(in crate::service) struct OwnRequests {
    unsent: VecDeque<OwnRequest>,
    /// How many requests of the life's start are unanswered, whether they have been sent or not.
    starting: u8,
}

pub(super) struct OwnRequest {
    pub(super) purpose: Purpose,
    pub(super) method: &'static Method,
    pub(super) limit: Duration,
    pub(super) frame: Frame,
}

/// The method by which errors name a request of [`Kind::Save`].
pub(crate) static SAVE: Method = Method { id: Method::SAVE, ..Method::named("save") };

impl OwnRequests {
    /// Adds a request to the life's start: the constructor, or what follows that.
    pub(in crate::service) fn start_with(
        &mut self,
        method: &'static Method,
        frame: Frame,
        limit: Duration,
    ) {
        self.unsent.push_back(OwnRequest { purpose: Purpose::Start, method, limit, frame });
        self.starting += 1;
    }

    /// Has the life save its state although no caller has asked. Nobody could cancel that, so it
    /// always has a limit.
    pub(in crate::service) fn save(&mut self, limit: Duration) {
        let frame = Frame::new(Kind::Save, Packet::default());
        self.unsent.push_back(OwnRequest { purpose: Purpose::Save, method: &SAVE, limit, frame });
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<OwnRequest> {
        self.unsent.pop_front()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unsent.is_empty()
    }

    /// Counts a request of the start as answered. True if it was the last.
    pub(super) fn on_start_answer(&mut self) -> bool {
        self.starting -= 1;
        self.starting == 0
    }

    pub(in crate::service) fn is_starting(&self) -> bool {
        self.starting > 0
    }

    /// The method of the next request to be sent, if that is a part of the start.
    pub(super) fn next_of_start(&self) -> Option<&'static Method> {
        let next = self.unsent.front().filter(|request| request.purpose == Purpose::Start)?;
        Some(next.method)
    }
}
