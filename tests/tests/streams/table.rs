//! The worker of these tests.

use procworker::{Func, Items, Receiver, Result, Sender, Shared, Spec};
use procworker::{channel, worker};
use procworker_tests::*;
use std::iter;

#[worker]
pub struct Table(Vec<u64>);

#[worker]
impl Table {
    pub fn new(rows: u64) -> Self {
        Self((0..rows).collect())
    }

    pub fn rows(&self) -> impl Iterator<Item = u64> {
        self.0.iter().copied()
    }

    /// Each row with 1 KiB beside it, so that a few thousand are more than the window.
    pub fn wide_rows(&self) -> impl Iterator<Item = (u64, Vec<u8>)> {
        self.rows().map(|row| (row, vec![0; 1024]))
    }

    pub fn drain(&mut self) -> Box<dyn Iterator<Item = u64> + '_> {
        Box::new(iter::from_fn(|| self.0.pop()))
    }

    /// Takes the rows out, and counts them in `made`.
    pub fn take(&mut self, made: Shared<u64>) -> impl Iterator<Item = u64> {
        self.drain().inspect(move |_| made.write(..).unwrap()[0] += 1)
    }

    #[worker(run_ahead)]
    pub fn take_ahead(&mut self, made: Shared<u64>) -> impl Iterator<Item = u64> {
        self.take(made)
    }

    #[worker(read_only)]
    pub fn scan(&mut self, made: Shared<u64>) -> impl Iterator<Item = u64> {
        self.rows().inspect(move |_| made.write(..).unwrap()[0] += 1)
    }

    /// Shared buffers of this size without end, which `made` counts.
    pub fn frames(&self, bytes: usize, made: Shared<u64>) -> impl Iterator<Item = Shared<u8>> {
        iter::repeat_with(move || {
            made.write(..).unwrap()[0] += 1;
            Shared::zeroed(bytes).unwrap()
        })
    }

    /// For each item it tells `begun`, and then runs `code`.
    pub fn stalling(&self, begun: Sender<()>, code: Func<(), ()>) -> impl Iterator<Item = ()> {
        iter::repeat_with(move || {
            _ = begun.send(());
            code.call(());
        })
    }

    #[worker(flatten)]
    pub fn above(&self, least: &str) -> Result<impl Iterator<Item = u64>, std::num::ParseIntError> {
        let least = least.parse()?;
        Ok(self.0.iter().copied().filter(move |row| *row > least))
    }

    /// Blocks of these sizes, over and over. `made` counts them, and `alive` closes with the iterator.
    pub fn blocks(
        &self,
        sizes: Vec<usize>,
        made: Shared<u64>,
        alive: Sender<()>,
    ) -> impl Iterator<Item = Vec<u8>> {
        sizes.into_iter().cycle().map(move |size| {
            let _alive = &alive;
            made.write(..).unwrap()[0] += 1;
            vec![size as u8; size]
        })
    }

    /// Gives 0, 1 and 2, and then runs `fault`.
    pub fn failing(&self, fault: Func<(), ()>) -> impl Iterator<Item = u64> {
        (0..5).inspect(move |number| {
            if *number == 3 {
                fault.call(());
            }
        })
    }

    pub fn relay(&self, from: Receiver<u64>) -> impl Iterator<Item = u64> {
        from.into_iter()
    }

    pub fn buffers(&self, count: u32) -> impl Iterator<Item = Shared<u32>> {
        (0..count).map(|number| Shared::from_slice(&[number]).unwrap())
    }

    pub fn push(&mut self, row: u64) -> usize {
        self.0.push(row);
        self.0.len()
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn echo(&self, floats: Vec<f32>) -> Vec<f32> {
        floats
    }

    pub fn zeros(&self, count: usize) -> Vec<f32> {
        vec![0.0; count]
    }

    pub fn first(&self, buffer: Shared<u32>) -> u32 {
        buffer.read(..).unwrap()[0]
    }

    pub fn run(&self, code: Func<(), ()>) {
        code.call(());
    }

    pub fn hold(&self, begun: Sender<()>, go: Receiver<()>) {
        begun.send(()).unwrap();
        _ = go.recv();
    }
}

pub const PANIC: fn(()) = |()| panic!("a bad row");
pub const EXIT: fn(()) = |()| std::process::exit(9);
pub const HANG: fn(()) = |()| forever();

/// An endless stream, the count of the items that have been made, and a channel that closes with it.
pub fn blocks(
    table: &TableProxy,
    sizes: &[usize],
) -> (Items<Vec<u8>>, impl Fn() -> u64 + use<>, Receiver<()>) {
    let made = counter();
    let (alive, closed) = channel().unwrap();
    let items = table.blocks(sizes.into(), made.clone(), alive).unwrap();
    (items, move || made.read(..).unwrap()[0], closed)
}

pub fn all<T>(items: impl Iterator<Item = Result<T>>) -> Vec<T> {
    items.collect::<Result<_>>().unwrap()
}

/// Runs `check` for a lone worker and a pool of one, each in a process and on a thread.
pub fn with_one_table(rows: u64, check: impl Fn(Spec<Table>)) {
    in_both_modes(|place| {
        check(place(TableProxy::new(rows)));
        check(place(TableProxy::new(rows).pool(1)));
    });
}

/// Runs `check` for a lone worker and a pool of one, each [`in_every_way`].
pub fn with_every_table(spec: Spec<Table>, check: fn(TableProxy)) {
    in_every_way(spec.clone(), check);
    in_every_way(spec.pool(1), check);
}

/// A count of the items that a worker has made.
pub fn counter() -> Shared<u64> {
    Shared::zeroed(1).unwrap()
}

pub fn count_of(counter: &Shared<u64>) -> u64 {
    counter.read(..).unwrap()[0]
}
