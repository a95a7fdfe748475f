//! How far a worker runs ahead of its reader.

use crate::table::*;
use futures_lite::{StreamExt, future::block_on};
use procworker::{Restart, Result, worker};
use procworker_tests::*;
use std::time::Duration;

/// Time for a worker to make what it should not. No event can tell that nothing happens.
const CHANCE: Duration = ms(50);

#[test]
fn a_method_that_takes_mut_self_makes_only_the_items_that_are_asked_for() {
    with_every_table(TableProxy::new(100), |table| {
        let made = counter();
        let mut rows = table.take(made.clone()).unwrap();
        for taken in 0..3 {
            std::thread::sleep(CHANCE);
            assert_eq!(count_of(&made), taken);
            assert_eq!(rows.next().unwrap().unwrap(), 99 - taken);
        }
        drop(rows);
        assert_eq!(table.count().unwrap(), 97);
    });
}

#[test]
fn readers_that_leave_early_skip_no_item() {
    with_every_table(TableProxy::new(100), |table| {
        let mut seen = Vec::new();
        for wanted in [0, 1, 5, 14, 30] {
            seen.extend(all(table.drain().unwrap().take(wanted)));
            let rows = table.drain().unwrap().into_stream().take(wanted);
            seen.extend(block_on(rows.map(Result::unwrap).collect::<Vec<_>>()));
        }
        assert!(seen.into_iter().eq((0..100).rev()));
    });
}

#[test]
fn the_wait_to_be_asked_is_no_overrun() {
    let table = TableProxy::new(2).spawn().unwrap();
    let mut rows = table.with_timeout(ms(1000)).drain().unwrap();
    for row in [1, 0] {
        // Time has to pass here: more than the limit.
        std::thread::sleep(ms(1200));
        assert_eq!(rows.next().unwrap().unwrap(), row);
    }
}

#[test]
fn with_run_ahead_or_read_only_it_runs_ahead_and_lets_the_reader_call() {
    with_every_table(TableProxy::new(100), |table| {
        let made = counter();
        let mut rows = table.scan(made.clone()).unwrap();
        eventually("it has run ahead", || count_of(&made) == 100);
        rows.next().unwrap().unwrap();
        assert_eq!(table.count().unwrap(), 100);
        assert_eq!(all(rows).len(), 99);

        let mut rows = table.take_ahead(made.clone()).unwrap();
        eventually("it has run ahead", || count_of(&made) == 200);
        rows.next().unwrap().unwrap();
        assert_eq!(table.count().unwrap(), 0);
        assert_eq!(all(rows).len(), 99);
    });
}

#[worker]
trait Samples {
    fn read(&mut self) -> impl Iterator<Item = u32>;
    #[worker(run_ahead)]
    fn read_ten(&mut self) -> impl Iterator<Item = u32>;
    #[worker(save)]
    fn position(&self) -> u32;
    #[worker(restore)]
    fn seek(&mut self, position: u32);
}

impl Samples for u32 {
    fn read(&mut self) -> impl Iterator<Item = u32> {
        std::iter::repeat_with(|| {
            *self += 1;
            *self
        })
    }

    fn read_ten(&mut self) -> impl Iterator<Item = u32> {
        self.read().take(10)
    }

    fn position(&self) -> u32 {
        *self
    }

    fn seek(&mut self, position: u32) {
        *self = position;
    }
}

#[test]
fn a_traits_saved_position_is_that_of_its_reader() {
    in_both_modes(|place| {
        let spec = SamplesProxy::from_fn(0u32, |position| position).restart(Restart::on_crash());
        let samples = place(spec).spawn().unwrap();
        assert_eq!(all(samples.read().unwrap().take(3)), [1, 2, 3]);
        samples.handle().reload().recv().unwrap();

        let mut ten = samples.read_ten().unwrap();
        assert_eq!(ten.next().unwrap().unwrap(), 4);
        assert_eq!(samples.position().unwrap(), 13);
    });
}

#[test]
fn the_window_counts_a_shared_buffer_at_its_size() {
    with_every_table(TableProxy::new(0), |table| {
        let made = counter();
        let mut frames = table.frames(4 << 20, made.clone()).unwrap();
        for taken in 1..=4 {
            assert_eq!(frames.next().unwrap().unwrap().len(), 4 << 20);
            eventually("it has run ahead", || count_of(&made) > taken);
            std::thread::sleep(CHANCE);
            // One frame fills a window, a passed proxy has two windows, and each may have one waiting.
            assert!(count_of(&made) <= taken + 4, "{} made, {taken} taken", count_of(&made));
        }
    });
}
