//! The calls that keep a stream's reader from reading, since it waits for them.

use super::record::{CallId, Serial};
use super::records::Records;
use std::collections::BTreeMap;

/// Nothing tells it when a call ends, so such calls are swept out now and then.
#[derive(Debug, Default)]
pub(super) struct Blockers {
    calls: BTreeMap<Serial, CallId>,
    /// How many were left by the last sweep.
    swept_to: usize,
}

impl Blockers {
    /// Adds the call `id`. False if it was known.
    pub(super) fn add(&mut self, id: CallId, records: &Records) -> bool {
        if self.calls.len() > 2 * self.swept_to {
            self.retain_open(records, |_| true);
        }
        self.calls.insert(records[id].serial, id).is_none()
    }

    /// Whether any of them still has no outcome.
    pub(super) fn any_open(&mut self, records: &Records) -> bool {
        while let Some(oldest) = self.calls.first_entry() {
            if records.is_open((*oldest.get(), *oldest.key())) {
                return true;
            }
            oldest.remove();
        }
        false
    }

    /// Takes out those that have no outcome and are `chosen`.
    pub(super) fn take(
        &mut self,
        records: &Records,
        is_chosen: impl Fn(CallId) -> bool,
    ) -> Vec<CallId> {
        let mut chosen = Vec::new();
        self.retain_open(records, |id| {
            let is_taken = is_chosen(id);
            chosen.extend(is_taken.then_some(id));
            !is_taken
        });
        chosen
    }

    fn retain_open(&mut self, records: &Records, mut keep: impl FnMut(CallId) -> bool) {
        self.calls.retain(|serial, id| records.is_open((*id, *serial)) && keep(*id));
        self.swept_to = self.calls.len();
    }
}

#[test]
fn calls_that_have_ended_do_not_pile_up_behind_one_that_has_not() {
    use super::record::{Errand, Request};
    let request = Request::new(&super::SAVE, Errand::Wait);
    let mut records = Records::new();
    let mut blockers = Blockers::default();
    let lasting = records.open(&request);
    assert!(blockers.add(lasting, &records));
    for _ in 0..1000 {
        let id = records.open(&request);
        assert!(blockers.add(id, &records));
        records.resolve(id, Ok(()));
        records.abandon(id);
    }
    assert!(blockers.calls.len() < 10);
    assert!(!blockers.add(lasting, &records));
    assert_eq!(blockers.take(&records, |_| true), [lasting]);
    assert!(!blockers.any_open(&records));
}
