//! Bounded channels, and a receiver as a `Stream`.

use futures_lite::{StreamExt, future};
use procworker::{ErrorKind, Receiver, Shared, Task, channel, sync_channel};
use procworker_tests::*;

#[test]
fn a_sender_in_another_process_is_never_further_ahead_than_the_bound() {
    for bound in [0, 1, 7] {
        let (sender, receiver) = sync_channel(bound).unwrap();
        let sent = Shared::zeroed(1).unwrap();
        let task = Task::new((sender, sent.clone()), |(sender, sent)| {
            for number in 0..2000usize {
                sender.send(number).unwrap();
                sent.write(..).unwrap()[0] = number as u64 + 1;
            }
        });
        let _task = task.spawn().unwrap();
        for number in 0..2000 {
            assert!(sent.read(..).unwrap()[0] as usize <= number + bound);
            assert_eq!(receiver.recv().unwrap(), number);
        }
    }
}

#[test]
fn try_send_is_busy_only_while_there_is_no_room() {
    let (sender, receiver) = sync_channel(2).unwrap();
    for round in 0..100 {
        for value in [round, 1] {
            sender.try_send(&value).unwrap();
        }
        expect(sender.try_send(&2), ErrorKind::Busy, "");
        assert!(receiver.try_iter().eq([round, 1]));
    }
    drop(receiver);
    expect(sender.try_send(&0), ErrorKind::Stopped, "");

    let (sender, receiver) = channel().unwrap();
    for number in 0..10_000 {
        sender.try_send(&number).unwrap();
    }
    assert_eq!(receiver.try_iter().count(), 10_000);
}

#[test]
fn under_a_bound_of_zero_try_send_needs_a_receiver_that_waits() {
    let (sender, mut receiver) = sync_channel(0).unwrap();
    expect(sender.try_send(&1), ErrorKind::Busy, "");
    let reader = std::thread::spawn(move || {
        (receiver.recv().unwrap(), future::block_on(receiver.next()).unwrap().unwrap())
    });
    for value in [2, 3] {
        eventually("the receiver waits", || sender.try_send(&value).is_ok());
    }
    assert_eq!(reader.join().unwrap(), (2, 3));
}

#[test]
fn a_sender_that_waits_hears_of_the_receivers_death() {
    for bound in [0, 1] {
        let (sender, receiver) = sync_channel(bound).unwrap();
        let _task = procworker::spawn(receiver, |receiver: Receiver<u8>| {
            receiver.recv().unwrap();
            kill(std::process::id());
        });
        let failure = std::iter::repeat_with(|| sender.send(1)).take(5).find(Result::is_err);
        expect(failure.unwrap(), ErrorKind::Stopped, "");
    }
}

#[test]
fn a_sender_that_is_killed_while_it_waits_holds_up_no_other() {
    let (sender, receiver) = sync_channel(1).unwrap();
    let flood =
        procworker::spawn(sender.clone(), |sender| while sender.send(0).is_ok() {}).unwrap();
    for _ in 0..10 {
        assert_eq!(receiver.recv().unwrap(), 0);
    }
    flood.kill();
    let other = std::thread::spawn(move || (1..=10).try_for_each(|number| sender.send(number)));
    assert_eq!(receiver.iter().sum::<u32>(), 55);
    other.join().unwrap().unwrap();
}

#[test]
fn a_stream_ends_when_its_last_sender_is_killed() {
    let (sender, mut receiver) = channel().unwrap();
    let task = procworker::spawn(sender, |sender| -> u8 {
        for number in 0..5000u32 {
            sender.send(number).unwrap();
        }
        forever()
    });
    let task = task.unwrap();
    future::block_on(async {
        for number in 0..5000 {
            assert_eq!(receiver.next().await.unwrap().unwrap(), number);
        }
        assert!(future::poll_once(receiver.next()).await.is_none());
        task.kill();
        assert!(receiver.next().await.is_none());
    });
}

#[test]
fn many_streams_wait_at_once_with_no_thread_each() {
    isolated(|()| {
        let (senders, mut receivers): (Vec<_>, Vec<_>) =
            (0..50).map(|_| channel().unwrap()).unzip();
        let threads = || std::fs::read_dir("/proc/self/task").map_or(0, Iterator::count);
        let before = threads();
        for receiver in &mut receivers {
            assert!(future::block_on(future::poll_once(receiver.next())).is_none());
        }
        assert!(threads() <= before + 1, "more than the monitor");
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let tasks =
            Vec::from_iter(receivers.into_iter().map(|receiver| runtime.spawn(receiver.count())));
        std::thread::spawn(|| {
            for sender in senders.into_iter().rev() {
                sender.send(()).unwrap();
            }
        });
        assert!(tasks.into_iter().all(|task| runtime.block_on(task).unwrap() == 1));
    });
}
