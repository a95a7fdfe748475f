//! Finds the calls in flight that pass the `queue_timeout`.

use super::flights::Flights;
use crate::deadline::Deadline;
use crate::service::CallId;
use crate::service::records::Records;
use crate::wire::CallNumber;

/// Calls expire in the order in which they were sent, so one mark is enough to visit each once.
#[derive(Debug, Default)]
pub(super) struct ExpiryCursor {
    /// The calls up to this number have been dealt with. It is `None` until a call that can expire
    /// is sent, so that other services never search.
    done_through: Option<CallNumber>,
}

impl ExpiryCursor {
    /// Takes note that a call which can expire has been sent.
    pub(super) fn enable(&mut self) {
        self.done_through.get_or_insert(0);
    }

    /// The next call in flight that can expire.
    pub(super) fn peek(&self, flights: &Flights, records: &Records) -> Option<CallId> {
        self.find(flights, records).map(|(_, id)| id)
    }

    /// Moves past the next call, if that has expired by `now`.
    pub(super) fn pop_expired(
        &mut self,
        now: Deadline,
        flights: &Flights,
        records: &Records,
    ) -> Option<CallId> {
        let (number, id) = self.find(flights, records)?;
        if records[id].expiry > now {
            return None;
        }
        self.done_through = Some(number);
        Some(id)
    }

    fn find(&self, flights: &Flights, records: &Records) -> Option<(CallNumber, CallId)> {
        flights
            .after(self.done_through?)
            .filter_map(|flight| Some((flight.number, flight.call()?)))
            .find(|(_, id)| records[*id].expiry != Deadline::Never)
    }
}
