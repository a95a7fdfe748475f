//! `Supervisor::map`.

use procworker::{ErrorKind, Fd, Restart, Supervisor, worker};
use procworker_tests::*;
use std::cell::Cell;
use std::io::PipeReader;
use std::path::{Path, PathBuf};

#[worker]
struct Squarer;

#[worker]
impl Squarer {
    pub fn new() -> Self {
        Self
    }
    pub fn unless_exists(path: &Path) -> Result<Self, String> {
        if path.exists() { Err("the licence is gone".into()) } else { Ok(Self) }
    }
    /// The first start is quick, and every later one never ends.
    pub fn only_once(path: &Path) -> Self {
        std::fs::File::create_new(path).map_or_else(|_| forever(), |_| Self)
    }
    pub fn square(&self, n: u64, fatal: bool) -> u64 {
        assert!(!fatal, "{n} is fatal");
        n * n
    }
    pub fn square_after(&self, n: u64, gate: Option<Fd<PipeReader>>) -> u64 {
        if let Some(gate) = gate {
            pass(gate.0);
        }
        n * n
    }
    pub fn image_after(&self, gate: Option<Fd<PipeReader>>) -> Vec<u8> {
        if let Some(gate) = gate {
            pass(gate.0);
        }
        vec![1; 8 << 20]
    }
}

/// Makes a panic a crash, which a thread can have too.
const FRAGILE: Restart = Restart::never().or_panic();

fn scratch(name: &str) -> PathBuf {
    let path = procworker_tests::scratch_root(env!("CARGO_TARGET_TMPDIR"))
        .join(format!("pool-{name}-{}", std::process::id()));
    let _ = std::fs::remove_file(&path);
    path
}

#[test]
fn a_crash_costs_only_its_item_however_many_crash() {
    in_both_modes(|place| {
        let pool = Supervisor::spawn(vec![place(SquarerProxy::new().restart(FRAGILE)); 3]).unwrap();
        let squares = pool.map(0..120, |worker, n| worker.send().square(n, n % 3 == 0));
        assert!(squares.map(Result::ok).eq((0..120).map(|n| (n % 3 != 0).then_some(n * n))));
        // Outside a pool the worker's own policy holds again.
        pool[0].square(0, true).unwrap_err();
        assert_eq!(pool[0].square(1, false).unwrap_err().kind(), ErrorKind::Panicked);
    });
}

#[test]
fn other_items_pass_a_slow_one() {
    in_both_modes(|place| {
        let pool = Supervisor::spawn(vec![place(SquarerProxy::new()); 2]).unwrap();
        let (held, release) = gate();
        let mut held = Some(Fd(held));
        let mut squares =
            pool.map_unordered(0..2000, |worker, n| worker.send().square_after(n, held.take()));
        assert!(squares.by_ref().take(1999).map(|(index, _)| index).eq(1..2000));
        drop(release);
        assert!(matches!(squares.collect::<Vec<_>>()[..], [(0, Ok(0))]));
    });
}

#[test]
fn an_endless_input_is_read_one_window_ahead() {
    let pool = Supervisor::spawn(vec![SquarerProxy::new(); 2]).unwrap();
    let (held, release) = gate();
    let mut held = Some(Fd(held));
    let mut release = Some(release);
    let read = Cell::new(0);
    let input = (0..).inspect(|&n| {
        read.set(n + 1);
        release.take_if(|_| n == 511);
    });
    let mut squares = pool.map(input, |worker, n| worker.send().square_after(n, held.take()));
    assert_eq!((squares.next().unwrap().unwrap(), read.get()), (0, 512));
    assert!(squares.take(3000).map(Result::unwrap).eq((1..=3000).map(|n| n * n)));
}

#[test]
fn large_outcomes_behind_a_slow_item_narrow_the_window() {
    let pool = Supervisor::spawn(vec![SquarerProxy::new(); 2]).unwrap();
    let (gate, _opener) = gate();
    let mut gate = Some(Fd(gate));
    let read = Cell::new(0);
    let mut images = pool.map((0..100).inspect(|_| read.set(read.get() + 1)), |worker, n| {
        let limit = if n == 0 { ms(3000) } else { PATIENCE };
        worker.with_timeout(limit).send().image_after(gate.take())
    });
    assert_eq!(images.next().unwrap().unwrap_err().kind(), ErrorKind::Timeout);
    assert!(read.get() <= 12, "{} items were read", read.get());
}

#[test]
fn no_item_waits_behind_a_call_from_before_the_map() {
    let pool = Supervisor::spawn(vec![SquarerProxy::new(); 2]).unwrap();
    let squares = || pool.map(0..8, |worker, n| worker.send().square(n, false)).flatten().sum();
    let [first, second] = [0, 1].map(|worker| {
        let (gate, opener) = gate();
        pool[worker].send().square_after(0, Some(Fd(gate))).detach();
        opener
    });
    std::thread::scope(|scope| {
        let sum = scope.spawn(squares);
        drop(second);
        assert_eq!((sum.join().unwrap(), squares()), (140u64, 140));
    });
    drop(first);
}

#[test]
fn an_item_sent_to_a_worker_that_was_already_dead_goes_on() {
    let pool = Supervisor::spawn([SquarerProxy::new()]).unwrap();
    let mut victim = pool[0].handle().pid();
    let squares = pool.map(1..4, |worker, n| {
        if let Some(pid) = victim.take() {
            kill(pid);
            eventually("it has died", || ended(pid));
        }
        worker.send().square(n, false)
    });
    assert_eq!(squares.collect::<Result<Vec<_>, _>>().unwrap(), [1, 4, 9]);
    assert_eq!(Death::of(&pool.watch().unwrap_err()), Some(Death::Kill));
    pool.watch().unwrap();
}

#[test]
fn an_item_that_never_gets_to_begin_fails_in_the_end() {
    let pool = Supervisor::spawn([SquarerProxy::new()]).unwrap();
    let mut tries = 0;
    let squares = pool.map(1..3, |worker, n| {
        if n == 1 {
            let pid = worker.handle().pid().unwrap();
            kill(pid);
            eventually("it has died", || ended(pid));
            tries += 1;
        }
        worker.send().square(n, false)
    });
    let squares =
        squares.map(|square| square.map_err(|error| (error.kind(), error.may_have_run())));
    assert_eq!(Vec::from_iter(squares), [Err((ErrorKind::Died, false)), Ok(4)]);
    assert_eq!(tries, 18);
}

#[test]
fn no_item_waits_for_a_slow_restart() {
    let path = scratch("slow");
    let specs = [SquarerProxy::only_once(&path).restart(FRAGILE).grace(ms(0)), SquarerProxy::new()];
    let pool = Supervisor::spawn(specs).unwrap();
    let squares = pool.map(0..100, |worker, n| worker.send().square(n, n == 0));
    assert_eq!(squares.filter(Result::is_ok).count(), 99);
    drop(pool);
    std::fs::remove_file(path).unwrap();
}

#[test]
fn once_no_worker_can_start_the_remaining_items_get_that_error() {
    let path = scratch("gone");
    let policy = Restart::on_crash().or_panic().backoff(ms(0), ms(0));
    let pool = Supervisor::spawn([SquarerProxy::unless_exists(&path).restart(policy)]).unwrap();
    std::fs::write(&path, "").unwrap();
    let outcomes: Vec<_> = pool.map(0..4, |worker, n| worker.send().square(n, n == 1)).collect();
    std::fs::remove_file(path).unwrap();
    let [Ok(0), Err(crash), Err(_), Err(last)] = &outcomes[..] else { panic!("{outcomes:?}") };
    assert!(crash.may_have_run() && !last.may_have_run());
    assert!(last.to_string().contains("the licence is gone"), "{last}");
}

#[test]
fn a_pool_with_no_items_or_no_workers_ends() {
    let kinds = |pool: &Supervisor<Squarer>, count| -> Vec<_> {
        pool.map(0..count, |worker, n| worker.send().square(n, false))
            .map(|result| result.unwrap_err().kind())
            .collect()
    };
    assert_eq!(kinds(&Supervisor::spawn([]).unwrap(), 2), [ErrorKind::Config; 2]);
    let pool = Supervisor::spawn([SquarerProxy::new()]).unwrap();
    assert_eq!(kinds(&pool, 0), []);
    pool.shutdown(PATIENCE).unwrap();
    assert_eq!(kinds(&pool, 2), [ErrorKind::Stopped; 2]);
}
