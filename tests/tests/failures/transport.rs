//! A message cut short, and memory or descriptors that the worker has damaged.

use crate::risky::*;
use procworker::{ErrorKind, Restart, worker};
use procworker_tests::*;
use serde::{Deserialize, Serialize, Serializer};

const LARGE: usize = 8 << 20;

/// Kills the process that encodes it.
#[derive(Debug, Deserialize)]
pub struct Fatal;

impl Serialize for Fatal {
    fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
        kill(std::process::id());
        forever()
    }
}

#[worker]
struct Camera;

#[worker]
impl Camera {
    pub fn new() -> Self {
        Self
    }

    pub fn whole(&self) -> Vec<u8> {
        vec![1; LARGE]
    }

    /// The vector is streamed to the caller before the rest is encoded.
    pub fn torn(&self) -> (Vec<u8>, Fatal) {
        (vec![2; LARGE], Fatal)
    }
}

#[test]
fn half_a_reply_is_no_value_and_no_part_of_the_next() {
    let camera = CameraProxy::new().restart(Restart::on_crash()).spawn().unwrap();
    let before = camera.send().whole();
    let torn = camera.send().torn();
    let error = torn.recv().unwrap_err();
    assert_eq!((Death::of(&error), error.may_have_run()), (Some(Death::Kill), true));
    assert!(before.recv().unwrap() == vec![1; LARGE] && camera.whole().unwrap() == vec![1; LARGE]);
}

#[test]
fn half_a_request_never_runs() {
    let worker = risky();
    worker.freeze();
    let call = worker.send().echo(vec![0; LARGE]);
    kill(worker.pid());
    let error = call.recv().unwrap_err();
    assert_eq!((Death::of(&error), error.may_have_run()), (Some(Death::Kill), false));
}

#[test]
fn the_time_limit_covers_sending_to_a_frozen_worker() {
    let worker = RiskyProxy::new().timeout(ms(200)).spawn().unwrap();
    worker.freeze();
    // More than may pile up unsent, so that a `send` blocks.
    let calls: Vec<_> = (0..12).map(|_| worker.send().echo(vec![0; LARGE])).collect();
    for error in calls.into_iter().map(|call| call.recv().unwrap_err()) {
        assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Timeout, false));
    }
}

#[test]
fn a_message_goes_on_when_its_worker_thaws() {
    let worker = risky();
    let bytes = Vec::from_iter((0..251).cycle().take(1 << 20));
    worker.freeze();
    let call = worker.send().echo(bytes.clone());
    assert!(!call.wait(ms(20)));
    thaw(worker.pid());
    assert!(call.recv().unwrap() == bytes);
}

/// In a worker: overwrites the words of the shared memory for which `noise` gives a value.
#[cfg(target_os = "linux")]
fn scribble(mut noise: impl FnMut() -> Option<u32>) {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let line = maps.lines().find(|line| line.contains(" rw-s ")).unwrap();
    let mut bounds = line.split(['-', ' ']).map(|hex| usize::from_str_radix(hex, 16).unwrap());
    for address in (bounds.next().unwrap()..bounds.next().unwrap()).step_by(4) {
        if let Some(word) = noise() {
            // SAFETY: the range is mapped and writable, and any bytes are valid in it.
            unsafe { std::ptr::with_exposed_provenance_mut::<u32>(address).write_volatile(word) };
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn noise_all_over_the_shared_memory_is_a_protocol_error() {
    let cases = [Some(0), Some(u32::MAX), None].map(|word| [(word, false), (word, true)]);
    std::thread::scope(|scope| {
        for &case in cases.as_flattened() {
            scope.spawn(move || {
                let worker = RiskyProxy::new().restart(Restart::on_crash()).spawn().unwrap();
                let damage = procworker::Func::with(case, |&(word, then_hang), ()| {
                    let mut random = fastrand::Rng::with_seed(1);
                    scribble(|| word.or(Some(random.u32(..))));
                    if then_hang {
                        forever();
                    }
                });
                // Zeroes can pass for an unused ring, until the ring has gone round.
                let calls = || (0..1000).try_for_each(|_| worker.step().map(drop));
                let error = worker.run(damage).and_then(|()| calls()).unwrap_err();
                assert_eq!(
                    (error.kind(), error.state_lost()),
                    (ErrorKind::Protocol, true),
                    "{case:?}"
                );
                assert_has(error, "corrupted");
                assert_eq!(worker.step().unwrap(), 1);
            });
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn stray_writes_during_traffic_never_crash_or_hang_the_caller() {
    std::thread::scope(|scope| {
        for seed in 0..16 {
            scope.spawn(move || {
                let worker = risky();
                let vandal = procworker::Func::with(seed, |&seed, ()| {
                    let mut random = fastrand::Rng::with_seed(seed);
                    let odds = 4 << (seed % 8);
                    let mut noise = move || {
                        (random.u32(..odds) == 0).then(|| random.u32(..) >> random.u32(..32))
                    };
                    std::thread::spawn(move || {
                        for _ in 0..3 {
                            scribble(&mut noise);
                        }
                    });
                });
                worker.send().run(vandal).detach();
                let echo = |size: usize| worker.send().echo(vec![7; size % 50 * size]);
                let calls: Vec<_> = (0..1000).map(echo).collect();
                for error in calls.into_iter().filter_map(|call| call.recv().err()) {
                    assert_eq!(error.worker(), Some("Risky"));
                }
                worker.handle().restart().unwrap();
                assert_eq!(worker.step().unwrap(), 1);
            });
        }
    });
}

#[cfg(all(target_os = "linux", not(procworker_posix)))]
#[test]
fn a_worker_that_closes_its_descriptors_is_ended_even_if_idle() {
    let worker = risky();
    let close = |()| {
        for fd in 3..100 {
            // SAFETY: this is the mistake under test, in a process that is there to make it.
            unsafe { libc::close(fd) };
        }
    };
    let close_all = procworker::Func::new(close);
    worker.send().run(close_all).detach();
    // It has cut the line by which it would go when its host does.
    eventually("it is ended", || !worker.handle().is_alive());
    let error = worker.handle().watch().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Protocol);
    assert_has(error, "closed the descriptors");
}

#[cfg(unix)]
#[test]
fn a_worker_that_runs_another_program_is_ended() {
    use std::os::unix::process::CommandExt;
    let exec = procworker::Func::new(|()| {
        panic!("{}", std::process::Command::new("sleep").arg("600").exec())
    });
    assert_has(risky().run(exec).unwrap_err(), "ran another program");
}
