//! What the callers of a round may have been told, given its options and the ledger.

use super::caller::{End, Log, Record};
use super::options::{Options, Shape};
use super::subject::Form;
use crate::ledger::Ledger;
use crate::model::Tally;
use crate::victim::{Act, EXIT_CODE};
use procworker::{Error, ErrorKind, Stats};

/// Checks a round once its workers are gone. Only a worker that saves has left a `journal`.
pub fn check(
    options: Options,
    ledger: &Ledger,
    logs: &[Log],
    journal: Option<Vec<usize>>,
    stats: Stats,
) -> Tally {
    assert_eq!(ledger.run_twice(), 0);
    let rules = Rules { options, ledger };
    let mut tally = Tally::default();
    for record in logs.iter().flat_map(|log| &log.records) {
        rules.check_items(record);
        rules.check_wear(record);
        if let Some(journal) = &journal {
            rules.check_journal(record, journal);
        }
        match &record.end {
            End::Whole => tally.count("replies", 1),
            End::Dropped => tally.count("dropped", 1),
            End::Failed(error) => {
                rules.check_error(record, error);
                tally.count(&format!("errors {:?}", error.kind()), 1);
            }
        }
        tally.count("calls", 1);
        tally.count("faults", usize::from(record.order.act != Act::Echo));
    }
    if !options.is_pool() {
        for log in logs {
            check_order(log);
        }
    }
    if options.shape == Shape::Forgetful {
        check_news(logs);
    }
    rules.check_stats(stats, &tally);
    tally.count("starts", ledger.lives() as usize);
    tally.count("recycled", stats.recycled as usize);
    tally
}

struct Rules<'a> {
    options: Options,
    ledger: &'a Ledger,
}

impl Rules<'_> {
    /// Items come in order with none left out, and none is made on demand that was not asked for.
    fn check_items(&self, record: &Record) {
        for (index, (receipt, _)) in record.receipts.iter().enumerate() {
            assert!(receipt.id == record.order.id && receipt.index == index, "{record:?}");
        }
        let taken = record.receipts.len();
        if let End::Whole = record.end {
            let is_whole = taken == record.order.entries && record.order.act == Act::Echo;
            assert!(is_whole, "it ended in silence: {record:?}");
        }
        if record.order.form == Form::StreamOnDemand {
            // The reader had asked for one more if it got an error instead.
            let asked = taken + usize::from(matches!(record.end, End::Failed(_)));
            let made = self.ledger.items(record.order.id);
            assert!(made <= asked, "{made} items were made: {record:?}");
        }
    }

    /// No life takes more than `after_calls`, unless a pin holds it.
    fn check_wear(&self, record: &Record) {
        let Some(most) = self.options.after_calls else { return };
        let Some(turn) = self.ledger.turn(record.order.id) else { return };
        // A lone worker goes on taking everybody's calls while it is pinned.
        let may_be_held = record.is_pinned || (self.options.has_pins && !self.options.is_pool());
        assert!(turn.number <= most || may_be_held, "its worker was worn out: {record:?}");
    }

    /// A call fails only for a cause of its own, or for a crash that the rules let it share. So
    /// no planned replacement fails a call, and no stream is cut for another.
    fn check_error(&self, record: &Record, error: &Error) {
        let has_run = self.ledger.turn(record.order.id).is_some();
        assert!(error.may_have_run() || !has_run, "it did run: {record:?}");
        if self.options.shape == Shape::Saving && !record.is_pinned {
            assert!(!error.state_lost(), "a saved state was lost: {record:?}");
        }
        let is_explained = self.is_own(record, error) || self.is_shared(record, error);
        assert!(is_explained, "it failed for another's sake: {record:?}");
    }

    fn is_own(&self, record: &Record, error: &Error) -> bool {
        let order = record.order;
        let has_acted = self.ledger.turn(order.id).is_some()
            && self.ledger.items(order.id) == order.entries
            && (order.form == Form::Call || record.receipts.len() == order.entries);
        match error.kind() {
            ErrorKind::Busy => self.options.may_refuse() && !error.may_have_run(),
            ErrorKind::Cancelled => {
                let is_gentle = !error.may_have_run() || order.form != Form::Call;
                let is_harmless = is_gentle && !error.state_lost();
                record.was_cancelled && (is_harmless || self.options.may_kill_for_a_cancel())
            }
            ErrorKind::Panicked => order.act == Act::Panic && has_acted,
            ErrorKind::Died => {
                order.act == Act::Exit && has_acted && error.exit_code() == Some(EXIT_CODE)
            }
            _ => false,
        }
    }

    fn is_shared(&self, record: &Record, error: &Error) -> bool {
        let is_crash = match error.kind() {
            ErrorKind::Panicked | ErrorKind::Died => !self.options.is_calm(),
            ErrorKind::Cancelled => self.options.may_kill_for_a_cancel(),
            _ => false,
        };
        let has_run = self.ledger.turn(record.order.id).is_some();
        // A worker that has a queue of its own may have begun the next call when the grace ran out.
        let is_overtaken = error.kind() == ErrorKind::Cancelled && error.may_have_run();
        let is_behind = !has_run || is_overtaken;
        let may_share = match self.options.shape {
            // The news may also take the place of a reply, or of a stream that has given nothing.
            Shape::Forgetful => error.state_lost() && (is_behind || record.receipts.is_empty()),
            _ if record.is_pinned => error.state_lost() && is_behind,
            Shape::Saving => is_overtaken || (self.options.may_rest && !error.may_have_run()),
            Shape::Pool { .. } => false,
        };
        is_crash && may_share
    }

    /// The saved state holds all of a call that came to its end, and nothing of one that panicked or
    /// crashed.
    fn check_journal(&self, record: &Record, journal: &[usize]) {
        let id = record.order.id;
        let kept = journal.iter().filter(|entry| **entry == id).count();
        let made = self.ledger.items(id);
        let is_right = match &record.end {
            End::Whole => kept == made,
            // A stream that is cancelled ends in good order, unless that takes it too long.
            End::Failed(error) if error.kind() != ErrorKind::Cancelled => kept == 0,
            _ if record.order.form == Form::Call && record.order.act != Act::Echo => kept == 0,
            _ if record.order.act != Act::Echo || self.options.may_kill_for_a_cancel() => {
                kept == made || kept == 0
            }
            _ => kept == made,
        };
        assert!(is_right, "the state has {kept} of its {made} entries: {record:?}");
        if kept > 0 {
            let is_in_place = |position| journal.get(position) == Some(&id);
            let mut positions = record.receipts.iter().map(|(receipt, _)| receipt.position);
            assert!(positions.all(is_in_place), "it saw a state that was not kept: {record:?}");
        }
    }

    fn check_stats(&self, stats: Stats, tally: &Tally) {
        assert_eq!([stats.workers, stats.busy, stats.queued], [0; 3], "{stats:?}");
        assert_eq!(stats.timeouts, 0, "{stats:?}");
        // Calls that were dropped, and requests for a pin, are refused too.
        assert!(stats.refused >= tally.get("errors Busy") as u64, "{stats:?}");
        if self.options.is_calm() {
            assert_eq!(stats.crashes, 0, "{stats:?}");
        }
    }
}

/// A lone worker runs the calls of one caller in the order sent.
fn check_order(log: &Log) {
    let receipts = log.records.iter().flat_map(|record| &record.receipts);
    let times = receipts.map(|(receipt, _)| receipt.written_at);
    assert!(times.is_sorted(), "a call overtook another: {:?}", log.records);
}

/// Between the last answer of one life and the moment that a caller has one of the next, some
/// caller has heard of the loss or has asked for it.
fn check_news(logs: &[Log]) {
    let records = logs.iter().flat_map(|log| &log.records);
    let mut receipts = Vec::from_iter(records.flat_map(|record| &record.receipts));
    receipts.sort_by_key(|(receipt, _)| receipt.written_at);
    let lives = Vec::from_iter(receipts.chunk_by(|(one, _), (next, _)| one.life == next.life));
    for (old_life, new_life) in lives.iter().zip(lives.iter().skip(1)) {
        let (last_of_old, _) = old_life.last().unwrap();
        for (receipt, taken_at) in *new_life {
            let mut notices = logs.iter().flat_map(|log| &log.notices);
            let is_told =
                notices.any(|span| span.end > last_of_old.written_at && span.start < *taken_at);
            assert!(is_told, "{receipt:?} came from fresh state before the news");
        }
    }
}
