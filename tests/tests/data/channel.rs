//! Channels: order, no bound, closing, and deaths.

use crate::{MOMENT, runner};
use procworker::{ErrorKind, Func, Shared, channel};
use procworker_tests::*;

#[test]
fn a_blocking_call_can_send_any_amount_before_anyone_receives() {
    let (sender, receiver) = channel().unwrap();
    let job = Func::with(sender, |sender, ()| {
        for n in 0..20_000 {
            sender.send(n).unwrap();
        }
    });
    runner().run(job).unwrap();
    assert!(receiver.iter().eq(0..20_000u32));
}

#[test]
fn each_senders_values_arrive_whole_and_in_order() {
    fn value(id: usize, n: usize) -> (usize, Vec<usize>) {
        (id, vec![n; n * n % 30_011])
    }
    let workers = [runner(), runner(), runner()];
    let (sender, receiver) = channel().unwrap();
    let job = |id| {
        Func::with((id, sender.clone()), |(id, sender), ()| {
            for n in 0..300 {
                sender.send(value(*id, n)).unwrap();
            }
        })
    };
    let calls: Vec<_> = (0..3).map(|id| workers[id].send().run(job(id))).collect();
    drop(sender);
    let mut counts = [0; 3];
    for received in receiver {
        let id = received.0;
        assert!(received == value(id, counts[id]));
        counts[id] += 1;
    }
    assert_eq!(counts, [300; 3]);
    for call in calls {
        call.recv().unwrap();
    }
}

#[test]
fn several_receivers_get_each_value_once() {
    let workers = [runner(), runner()];
    let (sender, receiver) = channel::<usize>().unwrap();
    let seen = Shared::<u8>::zeroed(2000).unwrap();
    let job = Func::with((receiver, seen.clone()), |(receiver, seen), ()| {
        for n in receiver.iter() {
            seen.write(n..=n).unwrap()[0] += 1;
        }
    });
    let calls = workers.each_ref().map(|worker| worker.send().run(job.clone()));
    for n in 0..2000 {
        sender.send(n).unwrap();
    }
    drop(sender);
    for call in calls {
        call.recv().unwrap();
    }
    assert_eq!(*seen.read(..).unwrap(), [1; 2000]);
}

#[test]
fn a_sender_killed_in_mid_send_tears_nothing_and_blocks_nobody() {
    let (sender, receiver) = channel::<(Vec<u8>, Shared<u8>)>().unwrap();
    let job = Func::with(sender.clone(), |sender, ()| {
        for n in (1..=255).cycle() {
            sender.send((vec![n; 1 << 20], Shared::from_slice(&[n]).unwrap())).unwrap();
        }
    });
    let next = || {
        let (bytes, shared) = receiver.recv_timeout(PATIENCE).unwrap();
        let n = shared.read(..).unwrap()[0];
        assert!(bytes == vec![n; 1 << 20]);
        n
    };
    for _ in 0..10 {
        let worker = runner();
        worker.send().run(job.clone()).detach();
        assert_eq!(next(), 1);
        worker.handle().kill();
        sender.send((vec![0; 1 << 20], Shared::zeroed(1).unwrap())).unwrap();
        let rest: Vec<_> = std::iter::repeat_with(next).take_while(|&n| n != 0).collect();
        assert!(rest.iter().copied().eq((1..=255).cycle().skip(1).take(rest.len())));
    }
}

#[test]
fn the_last_senders_death_closes_the_channel_after_its_values() {
    let worker = runner();
    let (sender, receiver) = channel().unwrap();
    assert_eq!(receiver.recv_timeout(MOMENT).unwrap_err().kind(), ErrorKind::Timeout);
    let call = worker.send().run(Func::with(sender, |sender, ()| {
        sender.send("last words".to_string()).unwrap();
        std::process::exit(1);
    }));
    assert_eq!(receiver.recv_timeout(PATIENCE).unwrap(), "last words");
    assert_eq!(receiver.recv_timeout(PATIENCE).unwrap_err().kind(), ErrorKind::Stopped);
    assert_eq!(call.recv().unwrap_err().kind(), ErrorKind::Died);
}

#[test]
fn a_sender_learns_that_the_receiver_is_gone() {
    let worker = runner();
    let (sender, receiver) = channel().unwrap();
    let call = worker.send().run(Func::with(sender, |sender, ()| {
        let error = (0u64..).find_map(|n| sender.send(n).err()).unwrap();
        assert_eq!(error.kind(), ErrorKind::Stopped);
    }));
    assert_eq!(receiver.recv_timeout(PATIENCE).unwrap(), 0);
    drop(receiver);
    call.recv_timeout(PATIENCE).unwrap();
}

#[test]
fn a_value_that_cannot_be_decoded_is_an_error_and_the_channel_goes_on() {
    let (sender, receiver) = channel().unwrap();
    let json = || Some(serde_json::json!(1));
    for value in [json(), None, json()] {
        sender.send(value).unwrap();
    }
    let error = receiver.recv().unwrap_err();
    assert!(error.kind() == ErrorKind::Codec && error.to_string().contains("self-describing"));
    assert_eq!(receiver.recv().unwrap(), None);
    assert!(std::panic::catch_unwind(|| receiver.try_iter().count()).is_err());
}

#[cfg(target_os = "linux")]
#[test]
fn memory_comes_back_as_values_are_received_or_refused() {
    fn queued_bytes() -> u64 {
        use std::os::unix::fs::MetadataExt;
        let paths = std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
        let mut paths = paths.filter(|path| {
            path.read_link().is_ok_and(|to| to.to_string_lossy().contains("procworker-"))
        });
        paths.next().unwrap().metadata().unwrap().blocks() * 512
    }
    isolated(|()| {
        let (sender, receiver) = channel().unwrap();
        let send_all = || (0..100).filter(|_| sender.send(vec![1u8; 100_000]).is_ok()).count();
        assert!(send_all() == 100 && queued_bytes() > 10_000_000);
        assert!(receiver.try_iter().count() == 100 && queued_bytes() < 1_000_000);
        drop(receiver);
        assert!(send_all() == 0 && queued_bytes() < 1_000_000);
    });
}

#[test]
fn the_next_send_fails_once_the_receivers_process_has_died() {
    let worker = runner();
    let (sender, receiver) = channel().unwrap();
    let call = worker.send().run(Func::with(receiver, |receiver, ()| {
        std::process::exit(receiver.recv().unwrap());
    }));
    sender.send(7).unwrap();
    assert_eq!(call.recv().unwrap_err().exit_code(), Some(7));
    assert_eq!(sender.send(8).unwrap_err().kind(), ErrorKind::Stopped);
}

#[test]
fn a_receiver_that_is_killed_as_it_waits_leaves_the_rest_to_the_others() {
    let worker = runner();
    let (sender, receiver) = channel().unwrap();
    let (echo, echoes) = channel::<u8>().unwrap();
    let job = Func::with((receiver, echo), |(receiver, echo), ()| {
        for n in receiver.iter() {
            echo.send(n).unwrap();
        }
    });
    let other = runner();
    worker.send().run(job.clone()).detach();
    sender.send(1).unwrap();
    assert_eq!(echoes.recv_timeout(PATIENCE).unwrap(), 1);
    let call = other.send().run(job);
    worker.handle().kill();
    sender.send(2).unwrap();
    drop(sender);
    assert_eq!(echoes.iter().collect::<Vec<_>>(), [2]);
    call.recv().unwrap();
}

#[test]
fn a_sender_of_buffers_waits_for_room_and_loses_none() {
    let worker = runner();
    let (sender, receiver) = channel().unwrap();
    let call = worker.send().run(Func::with(sender, |sender, ()| {
        let buffer = Shared::from_slice(&[7u8]).unwrap();
        for n in 0..3000 {
            sender.send((n, buffer.clone())).unwrap();
        }
    }));
    call.wait(MOMENT);
    assert!(
        receiver
            .iter()
            .map(|(n, buffer)| (n, buffer.read(..).unwrap()[0]))
            .eq((0..3000u32).map(|n| (n, 7)))
    );
    call.recv().unwrap();
}

/// Lets this process map only so many more bytes.
#[cfg(all(target_os = "linux", not(procworker_posix)))]
fn leave_address_space(bytes: u64) {
    let figures = std::fs::read_to_string("/proc/self/statm").unwrap();
    let pages: u64 = figures.split(' ').next().unwrap().parse().unwrap();
    // SAFETY: both calls read only their arguments.
    unsafe {
        let limit = pages * libc::sysconf(libc::_SC_PAGESIZE) as u64 + bytes;
        let limit = libc::rlimit { rlim_cur: limit, rlim_max: limit };
        assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &limit), 0);
    }
}

#[cfg(all(target_os = "linux", not(procworker_posix)))]
#[test]
fn a_value_that_the_receiver_has_no_room_for_is_an_error_and_the_channel_goes_on() {
    let (sender, receiver) = channel().unwrap();
    for len in [80 << 20, 1, 300_000] {
        sender.send(vec![1u8; len]).unwrap();
    }
    let job = Func::with((sender, receiver), |(sender, receiver), ()| {
        leave_address_space(32 << 20);
        assert_eq!(receiver.recv().err().map(|error| error.kind()), Some(ErrorKind::TooLarge));
        sender.send(vec![2]).unwrap();
        assert!(receiver.try_iter().eq([vec![1], vec![1; 300_000], vec![2]]));
    });
    runner().run(job).unwrap();
}

#[cfg(all(target_os = "linux", not(procworker_posix)))]
#[test]
fn what_a_value_holds_is_closed_if_the_receiver_has_no_room_for_it() {
    let (sender, receiver) = channel().unwrap();
    let (reply, replies) = channel::<()>().unwrap();
    sender.send((vec![1u8; 80 << 20], reply)).unwrap();
    let worker = runner();
    let job = Func::with(receiver, |receiver, ()| {
        leave_address_space(32 << 20);
        assert_eq!(receiver.recv().err().map(|error| error.kind()), Some(ErrorKind::TooLarge));
    });
    // The clone leaves the receiver open.
    worker.run(job.clone()).unwrap();
    assert_eq!(replies.recv_timeout(PATIENCE).unwrap_err().kind(), ErrorKind::Stopped);
}
