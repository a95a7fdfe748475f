//! Calls to one healthy worker, in a process and in a thread.

use procworker::{ErrorKind, Fd, Spec, worker};
use procworker_examples::CartPoleProxy;
use procworker_tests::*;
use std::io::PipeReader;

#[worker]
#[derive(Default)]
struct Ledger {
    #[worker(get)]
    entries: Vec<u32>,
}

#[worker]
impl Ledger {
    pub fn new() -> Self {
        Self::default()
    }
    pub fn append(&mut self, entry: u32) -> usize {
        self.entries.push(entry);
        self.entries.len()
    }
    pub fn echo(&self, bytes: Vec<u8>, flags: Vec<bool>) -> (Vec<u8>, Vec<bool>) {
        (bytes, flags)
    }
    pub fn zeros(&self, lens: [usize; 2]) -> [Vec<u8>; 2] {
        lens.map(|len| vec![0; len])
    }
    pub fn hold(&self, gate: Fd<PipeReader>) {
        pass(gate.0);
    }
    pub fn write(&self, pipe: Fd<std::io::PipeWriter>) {
        drop(pipe);
    }
    pub fn surroundings(&self) -> (String, Vec<String>) {
        let variables = std::env::vars().map(|(key, _)| key);
        (own_name(), variables.filter(|key| key.starts_with("PROCWORKER_E")).collect())
    }
}

#[test]
fn the_gymnasium_recording_replays_through_the_proxy() {
    let cart = CartPoleProxy::new(0).spawn().unwrap();
    let rows: Vec<_> = include_str!("../data/cartpole-v1.csv").lines().skip(2).collect();
    assert!(rows.len() > 100);
    for row in rows {
        let cells: Vec<_> = row.split(',').collect();
        let expected: [f64; 4] = std::array::from_fn(|index| cells[2 + index].parse().unwrap());
        let (observation, terminated) = match cells[1] {
            "" => (cart.reset_to(expected).unwrap(), false),
            action => cart.step(action == "1").unwrap(),
        };
        let close = |(got, want): (&f32, f64)| (f64::from(*got) - want).abs() < 1e-5;
        assert!(observation.iter().zip(expected).all(close), "{observation:?} is not {row}");
        assert_eq!(terminated, cells[6] == "1", "{row}");
    }
}

#[test]
fn a_worker_has_its_name_and_no_marker() {
    let ledger = LedgerProxy::new().name("the accounts").spawn().unwrap();
    assert_eq!(ledger.surroundings().unwrap(), ("the accounts".into(), vec![]));
}

#[cfg(target_os = "linux")]
#[test]
fn a_worker_runs_on_its_main_thread() {
    isolated(|()| {
        // SAFETY: `gettid` has no preconditions.
        let thread = unsafe { libc::syscall(libc::SYS_gettid) };
        assert_eq!(thread, libc::c_long::from(std::process::id()));
    });
}

#[test]
fn calls_run_in_order_and_replies_are_taken_in_any() {
    in_both_modes(|place| {
        let ledger = place(LedgerProxy::new()).spawn().unwrap();
        let mut calls: Vec<_> = (0..30_000).map(|n| (n, ledger.send().append(n))).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut calls);
        assert!(calls.into_iter().all(|(n, call)| call.recv().unwrap() == n as usize + 1));
        assert!(ledger.entries().unwrap().into_iter().eq(0..30_000));
    });
}

#[test]
fn each_of_many_threads_gets_its_own_replies() {
    in_both_modes(|place| {
        let ledger = place(LedgerProxy::new()).spawn().unwrap();
        std::thread::scope(|scope| {
            for thread in 0..12 {
                let ledger = &ledger;
                scope.spawn(move || {
                    for len in (0..200).map(|round| round * round * usize::from(thread)) {
                        assert!(
                            ledger.echo(vec![thread; len], vec![]).unwrap().0 == vec![thread; len]
                        );
                    }
                });
            }
        });
    });
}

#[test]
fn messages_of_sizes_around_every_boundary_are_in_flight_together() {
    in_both_modes(|place| {
        let ledger = place(LedgerProxy::new()).spawn().unwrap();
        let sizes =
            [3, 56, 4096, 32 << 10, 256 << 10].into_iter().flat_map(|size| size - 3..size + 3);
        let value =
            |len: usize| ((0..len).map(|n| n as u8).collect::<Vec<_>>(), vec![true; len % 70_000]);
        let send = |(bytes, flags)| ledger.send().echo(bytes, flags);
        let calls: Vec<_> = sizes.map(|len| (len, send(value(len)))).collect();
        assert!(calls.into_iter().all(|(len, call)| call.recv().unwrap() == value(len)));
    });
}

#[test]
fn calls_that_nobody_waits_for_run_to_the_end_through_full_rings() {
    in_both_modes(|place| {
        let (ledger, (done, signal)) = (place(LedgerProxy::new()).spawn().unwrap(), gate());
        (0..4).for_each(|_| ledger.send().echo(vec![1; 4 << 20], vec![]).detach());
        (0..5000).for_each(|n| ledger.send().append(n).detach());
        ledger.send().write(Fd(signal)).detach();
        pass(done);
        assert_eq!(ledger.entries().unwrap().len(), 5000);
    });
}

#[test]
fn a_send_blocks_only_once_much_is_unsent() {
    let (ledger, (held, release)) = (LedgerProxy::new().spawn().unwrap(), gate());
    ledger.send().hold(Fd(held)).detach();
    let (sent, progress) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for count in 1..=3 {
                ledger.send().echo(vec![0; 40 << 20], vec![]).detach();
                sent.send(count).unwrap();
            }
        });
        assert_eq!([(); 2].map(|()| progress.recv_timeout(PATIENCE).unwrap()), [1, 2]);
        assert!(progress.recv_timeout(ms(300)).is_err(), "80 MiB are unsent");
        drop(release);
        assert_eq!(progress.recv_timeout(PATIENCE), Ok(3));
    });
}

#[test]
fn a_result_past_the_limit_fails_its_call_and_leaves_nothing_behind() {
    in_both_modes(|place| {
        let ledger = place(LedgerProxy::new().max_message(1 << 20)).spawn().unwrap();
        // The first vector is on its way by the time that the second is found too large.
        let error = ledger.zeros([600_000, 600_000]).unwrap_err();
        assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::TooLarge, true));
        assert!(error.to_string().contains("max_message"), "{error}");
        assert_eq!(ledger.zeros([5000, 1]).unwrap().map(|zeros| zeros.len()), [5000, 1]);
    });
}

#[test]
fn constructor_arguments_past_the_limit_are_refused() {
    let spec = Spec::from_fn(vec![0; 1000], |entries| Ledger { entries }).max_message(100);
    let error = spec.spawn().unwrap_err();
    assert_eq!((error.kind(), error.worker()), (ErrorKind::TooLarge, Some("Ledger")));
}

#[test]
fn waiting_can_be_given_up_and_taken_up_again() {
    in_both_modes(|place| {
        let (ledger, (held, release)) = (place(LedgerProxy::new()).spawn().unwrap(), gate());
        let call = ledger.send().hold(Fd(held));
        assert!(!call.is_ready() && !call.wait(ms(0)) && !call.wait(ms(20)));
        drop(release);
        assert!(call.wait(PATIENCE) && call.is_ready());
        call.recv().unwrap();
    });
}

#[test]
fn threads_that_wait_for_one_call_come_and_go_as_they_please() {
    let (ledger, (held, release)) = (LedgerProxy::new().spawn().unwrap(), gate());
    let call = ledger.send().hold(Fd(held));
    std::thread::scope(|scope| {
        for _ in 0..20 {
            let impatient = scope.spawn(|| call.wait(ms(5)));
            scope.spawn(|| assert!(call.wait(std::time::Duration::MAX)));
            assert!(!impatient.join().unwrap());
        }
        drop(release);
    });
}
