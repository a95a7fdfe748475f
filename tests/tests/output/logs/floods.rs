//! A worker that logs faster than the logger can take.

use super::logger::*;
use super::trainer::*;
use procworker_tests::*;
use std::sync::Mutex;

fn number(text: &str) -> Option<usize> {
    text.strip_prefix("[Trainer]: ")?.trim_end().parse().ok()
}

#[test]
fn a_flood_is_slowed_to_the_pace_of_the_logger_and_loses_nothing() {
    isolated(|()| {
        install(|_| std::thread::sleep(procworker_tests::ms(1)));
        trainer().flood(600, 50_000).unwrap();
        assert!(texts().iter().map(|text| number(text).unwrap()).eq(0..600));
    });
}

#[test]
fn time_that_a_worker_waits_for_a_slow_logger_does_not_count_against_it() {
    isolated(|()| {
        install(|_| std::thread::sleep(ms(30)));
        let trainer = trainer();
        trainer.with_timeout(ms(1500)).flood(90, 10_000).unwrap();
        assert_eq!(texts().len(), 90);
        trainer.send().flood(90, 10_000).detach();
        trainer.handle().shutdown(ms(1500)).unwrap();
        assert_eq!(texts().len(), 180);
    });
}

#[test]
fn an_endless_flood_times_out_however_slow_the_logger_is() {
    isolated(|()| {
        install(|_| std::thread::sleep(ms(100)));
        let error = trainer().with_timeout(ms(1500)).flood(usize::MAX, 10_000).unwrap_err();
        assert_eq!(error.kind(), procworker::ErrorKind::Timeout);
    });
}

#[test]
fn a_stuck_logger_stops_no_call_and_the_loss_is_told() {
    static GATE: Mutex<()> = Mutex::new(());
    isolated(|()| {
        install(|_| drop(GATE.lock()));
        let closed = GATE.lock();
        let trainer = trainer();
        trainer.flood(600, 50_000).unwrap();
        drop(closed);
        eventually("the newest comes", || {
            texts().last().and_then(|text| number(text)) == Some(599)
        });
        let kept = texts().iter().filter_map(|text| number(text)).count();
        assert!(kept < 200);
        assert!(texts()[1].contains(&format!("dropped {} record", 600 - kept)), "{}", texts()[1]);
    });
}
