//! Each call runs in its turn, and its caller gets its reply.

use crate::ledger::*;
use procworker::Fd;
use procworker_examples::CartPoleProxy;
use procworker_tests::*;

#[test]
fn the_gymnasium_recording_replays_through_the_proxy() {
    let cart = CartPoleProxy::new(0).spawn().unwrap();
    let rows: Vec<_> = include_str!("../../data/cartpole-v1.csv").lines().skip(2).collect();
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
fn calls_that_nobody_waits_for_run_to_the_end_through_full_rings() {
    in_both_modes(|place| {
        let ledger = place(LedgerProxy::new()).spawn().unwrap();
        let (done, signal) = gate();
        for _ in 0..4 {
            ledger.send().echo(vec![1; 4 << 20], vec![]).detach();
        }
        for n in 0..5000 {
            ledger.send().append(n).detach();
        }
        ledger.send().write(Fd(signal)).detach();
        pass(done);
        assert_eq!(ledger.entries().unwrap().len(), 5000);
    });
}

#[test]
fn a_send_blocks_only_once_much_is_unsent() {
    let ledger = LedgerProxy::new().spawn().unwrap();
    let (held, release) = gate();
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
