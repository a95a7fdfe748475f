//! Callbacks run on the calling thread, while that waits.

use crate::library::*;
use procworker::{ErrorKind, Fd, Restart, worker};
use procworker_tests::*;
use std::io::{PipeReader, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

#[worker]
struct Codec;

#[worker]
impl Codec {
    pub fn new() -> Self {
        Self
    }

    pub fn every_kind<F>(
        &self,
        first: &dyn Fn() -> u8,
        base: u8,
        second: &mut dyn FnMut(u8),
        last: F,
    ) -> u8
    where
        F: FnOnce(&[&str], Option<&str>) -> String,
    {
        second(first());
        second(base);
        last(&["a", "b"], Some("c")).len() as u8
    }

    /// Pulls its input as a decoder does.
    pub fn pull(&self, size: usize, read: &mut impl FnMut(&mut [u8]) -> usize) -> usize {
        let mut buffer = vec![0; size];
        let len = read(&mut buffer);
        buffer[..len].iter().map(|byte| usize::from(*byte)).sum()
    }

    pub async fn echo(&self, size: usize, through: impl Fn(Vec<u8>) -> Vec<u8>) -> usize {
        through(vec![1; size]).len()
    }

    pub fn open(&self, file: impl FnOnce() -> Fd<PipeReader>) -> String {
        let mut text = String::new();
        file().0.read_to_string(&mut text).unwrap();
        text
    }

    pub fn hand_back(&self, file: Fd<PipeReader>, to: impl FnOnce(Fd<PipeReader>)) {
        to(file);
    }

    /// Goes on after its callback has failed, as a C library behind a trampoline does.
    pub fn persist(&self, each: impl Fn()) {
        for _ in 0..3 {
            _ = catch_unwind(AssertUnwindSafe(&each));
        }
    }

    pub fn work(&self, time: Duration, between: impl Fn()) {
        loop {
            std::thread::sleep(time);
            between();
        }
    }
}

#[test]
fn each_kind_of_closure_borrows_from_the_callers_stack() {
    everywhere(CodecProxy::new(), |codec| {
        let mut seen = Vec::new();
        let suffix = String::from("!");
        let thread = std::thread::current().id();
        let first = || u8::from(std::thread::current().id() == thread);
        let last =
            move |parts: &[&str], more: Option<&str>| parts.concat() + more.unwrap() + &suffix;
        assert_eq!(codec.every_kind(&first, 9, &mut |n| seen.push(n), last).unwrap(), 4);
        assert_eq!(seen, [1, 9]);
    });
}

#[test]
fn a_callback_can_fill_a_buffer_and_carry_any_size() {
    everywhere(CodecProxy::new(), |codec| {
        assert_eq!(codec.pull(8, &mut |into| [1, 2, 3].as_slice().read(into).unwrap()).unwrap(), 6);
        assert_eq!(codec.echo(3 << 20, |bytes| bytes.repeat(2)).unwrap(), 6 << 20);
    });
}

#[test]
fn a_callback_can_give_a_descriptor() {
    in_every_way(CodecProxy::new(), |codec| {
        let (reader, mut writer) = gate();
        writer.write_all(b"piped").unwrap();
        drop(writer);
        assert_eq!(codec.open(|| Fd(reader)).unwrap(), "piped");
    });
}

#[test]
fn a_callback_gets_its_descriptor_whoever_reads_the_link() {
    let pool = CodecProxy::new().pool(1).spawn().unwrap();
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                for _ in 0..100 {
                    pool.hand_back(Fd(gate().0), drop).unwrap();
                }
            });
        }
    });
}

#[test]
fn objects_pass_through_a_callback_both_ways() {
    everywhere(LibraryProxy::new(), |library| {
        let mut kept = None;
        let text = library.trade(|offered| kept.insert(offered).clone());
        assert_eq!(text.unwrap(), "offered");
        assert_eq!(library.trade(|_| kept.take().unwrap()).unwrap(), "offered");
        eventually("both are dropped", || library.count().unwrap() == 0);
    });
}

#[test]
fn the_calls_of_other_threads_wait_their_turn() {
    everywhere(LibraryProxy::new(), |library| {
        std::thread::scope(|scope| {
            for factor in 1..=4 {
                let library = &library;
                scope.spawn(move || {
                    for _ in 0..25 {
                        let document = library.send().open("between");
                        assert_eq!(library.count_to(4, |n| n * factor).unwrap(), 10 * factor);
                        assert_eq!(document.recv().unwrap().visit(|_| true).unwrap(), 1);
                    }
                });
            }
        });
        assert_eq!(library.count().unwrap(), 0);
    });
}

#[test]
fn its_panic_unwinds_the_method_and_goes_on_in_the_caller() {
    everywhere(LibraryProxy::new(), |library| {
        let call = AssertUnwindSafe(|| library.count_to(3, |_| resume_unwind(Box::new(7u8))));
        assert_eq!(catch_unwind(call).unwrap_err().downcast_ref(), Some(&7u8));
        assert_eq!(library.unwound().unwrap(), 1);
        library.handle().watch().unwrap();
    });
}

#[test]
fn after_its_panic_it_is_not_run_again_even_if_the_method_goes_on() {
    everywhere(CodecProxy::new(), |codec| {
        let runs = std::cell::Cell::new(0);
        let each = || resume_unwind(Box::new(runs.replace(runs.get() + 1)));
        assert!(catch_unwind(AssertUnwindSafe(|| codec.persist(each))).is_err());
        assert_eq!(runs.get(), 1);
    });
}

#[test]
fn a_state_that_its_panic_has_cost_is_still_reported() {
    let library = LibraryProxy::new().restart(Restart::on_crash().or_panic()).spawn().unwrap();
    let call = AssertUnwindSafe(|| library.count_to(1, |_| resume_unwind(Box::new(()))));
    assert!(catch_unwind(call).is_err());
    assert!(library.count().unwrap_err().state_lost());
}

#[test]
fn the_death_of_its_caller_unwinds_the_method() {
    let library = LibraryProxy::new().spawn().unwrap();
    let holder = procworker::spawn(library.clone(), |library| {
        _ = library.count_to(1, |_| {
            kill(std::process::id());
            forever()
        });
    });
    assert_eq!(Death::of(&holder.unwrap().join().unwrap_err()), Some(Death::Kill));
    assert_eq!(library.unwound().unwrap(), 1);
}

#[test]
fn a_crash_during_it_fails_the_call_once_it_has_returned() {
    let library = LibraryProxy::new().spawn().unwrap();
    let pid = library.process().unwrap();
    let outcome = library.count_to(2, |n| {
        kill(pid);
        eventually("the worker is gone", || reaped(pid));
        n
    });
    assert!(expect(outcome, ErrorKind::Died, "count_to").may_have_run());
}

#[test]
fn a_message_of_it_that_is_too_large_costs_only_the_call() {
    everywhere(CodecProxy::new().max_message(1 << 20), |codec| {
        assert!(
            expect(codec.echo(2 << 20, |_| vec![]), ErrorKind::TooLarge, "max_message")
                .may_have_run()
        );
        expect(codec.echo(1, |_| vec![0; 2 << 20]), ErrorKind::TooLarge, "max_message");
        assert_eq!(codec.echo(1, |bytes| bytes).unwrap(), 1);
    });
}

#[test]
fn its_time_does_not_count_against_the_limit() {
    const LIMIT: Duration = ms(1500);
    let outlast = |n| {
        std::thread::sleep(LIMIT + ms(500));
        n
    };
    let library = LibraryProxy::new().timeout(LIMIT).spawn().unwrap();
    assert_eq!(library.count_to(1, outlast).unwrap(), 1);
}

#[test]
fn the_workers_time_between_callbacks_adds_up() {
    let codec = CodecProxy::new().timeout(ms(200)).spawn().unwrap();
    expect(codec.work(ms(10), || ()), ErrorKind::Timeout, "overran");
}
