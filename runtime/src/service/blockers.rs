//! The calls that a stream's reader is waiting for. Until they end, that reader takes no item.

use super::record::{CallId, Serial};
use super::records::Records;
use std::collections::BTreeMap;

/// The blockers of one stream. Nothing removes a call when it ends, so ended calls are swept out
/// whenever the set has doubled.
#[derive(Debug, Default)]
pub(super) struct Blockers {
    calls: BTreeMap<Serial, CallId>,
    /// How many calls were left by the last sweep.
    swept_to: usize,
}

impl Blockers {
    /// Adds the call `id`. False if it was there already.
    pub(super) fn add(&mut self, id: CallId, records: &Records) -> bool {
        if self.calls.len() > 2 * self.swept_to {
            self.retain_open(records, |_| true);
        }
        self.calls.insert(records[id].serial, id).is_none()
    }

    /// Whether any of the calls still has no outcome.
    pub(super) fn any_open(&mut self, records: &Records) -> bool {
        while let Some(oldest) = self.calls.first_entry() {
            if records.is_open((*oldest.get(), *oldest.key())) {
                return true;
            }
            oldest.remove();
        }
        false
    }

    /// Takes out the calls that have no outcome and for which `is_chosen` holds.
    pub(super) fn take(
        &mut self,
        records: &Records,
        is_chosen: impl Fn(CallId) -> bool,
    ) -> Vec<CallId> {
        let mut chosen = Vec::new();
        self.retain_open(records, |id| {
            let is_taken = is_chosen(id);
            if is_taken {
                chosen.push(id);
            }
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
