//! What they cost of the user's quota, and what happens once that is used up.

use crate::clerk::*;
use crate::user::*;
use procworker::{Fd, Shared, channel};
use procworker_tests::*;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

#[test]
fn calls_queued_for_busy_workers_take_none_of_the_quota() {
    as_a_user(|()| {
        let bystander = clerk();
        let busy = [(); 16].map(|()| clerk());
        let (gate, opener) = gate();
        let some = files(if tells_duplicates() { 100 } else { 8 });
        let free = Hog::new().taken;
        let calls = busy.each_ref().map(|clerk| {
            clerk.send().wait(Fd(gate.try_clone().unwrap())).detach();
            [(); 4].map(|()| clerk.send().positions(&some))
        });
        eventually("the workers have their gates", || Hog::new().taken >= free);
        assert_unharmed(&bystander);
        drop(opener);
        receive_all(calls.into_iter().flatten());
    });
}

#[test]
fn replies_that_nobody_waits_for_take_none_of_the_quota() {
    as_a_user(|()| {
        let clerk = clerk();
        let free = Hog::new().taken;
        let before = count("fd");
        let calls = [(); 3].map(|()| clerk.send().open(100));
        eventually("the caller has them", || count("fd") == before + 300);
        assert!(Hog::new().taken >= free);
        receive_all(calls);
    });
}

#[test]
fn many_workers_may_pass_more_than_the_quota_at_once() {
    as_a_user(|()| {
        let clerks = [(); 12].map(|()| clerk());
        let some = files(if tells_duplicates() { 200 } else { 120 });
        let pids = clerks.each_ref().map(|clerk| clerk.handle().pid().unwrap());
        for pid in pids {
            freeze(pid);
        }
        let calls = clerks.each_ref().map(|clerk| clerk.send().positions(&some));
        for pid in pids {
            thaw(pid);
        }
        receive_all(calls);
    });
}

#[test]
fn a_value_in_a_channel_takes_one_of_the_quota_for_each_thing() {
    as_a_user(|()| {
        let (sender, receiver) = channel().unwrap();
        let buffer = Shared::<u8>::zeroed(1).unwrap();
        let free = Hog::new().taken;
        for _ in 0..8 {
            sender.send(vec![buffer.clone(); 100]).unwrap();
        }
        assert!(Hog::new().taken >= free - 8);
        assert!(receiver.try_iter().map(|buffers| buffers.len()).eq([100; 8]));
    });
}

#[test]
fn a_channels_sender_waits_before_it_has_used_up_the_quota() {
    as_a_user(|()| {
        let bystander = clerk();
        let (sender, receiver) = channel().unwrap();
        let sent = &AtomicUsize::new(0);
        thread::scope(|scope| {
            let receiver = receiver;
            scope.spawn(move || {
                for _ in 0..20 {
                    sender.send(files(100)).unwrap();
                    sent.fetch_add(1, SeqCst);
                }
            });
            eventually("it has a backlog", || sent.load(SeqCst) >= 7);
            assert_unharmed(&bystander);
            let (other, its_receiver) = channel().unwrap();
            other.send(open()).unwrap();
            its_receiver.recv().unwrap();
            assert!(sent.load(SeqCst) <= 8);
            assert_eq!(receiver.iter().count(), 20);
        });
    });
}

#[test]
fn all_that_passes_descriptors_waits_while_another_program_has_the_quota() {
    as_a_user(|()| {
        let [asked, told, crashed] = [(); 3].map(|()| clerk());
        let (sender, receiver) = channel().unwrap();
        let hog = Hog::new();
        let reply = asked.send().open(1);
        let request = told.send().positions(&files(1));
        let sending = thread::spawn(move || sender.send(open()));
        crashed.exit().unwrap_err();
        let restart = crashed.send().open(0);
        assert!(!reply.wait(ms(200)) && !request.wait(ms(1)) && !restart.wait(ms(1)));
        drop(hog);
        receive_all([reply, restart]);
        request.recv().unwrap();
        sending.join().unwrap().unwrap();
        receiver.recv().unwrap();
    });
}

#[test]
fn a_quota_that_stays_used_up_fails_only_what_passes_descriptors() {
    as_a_user(|()| {
        let [asked, told] = [(); 2].map(|()| clerk());
        let (sender, _receiver) = channel().unwrap();
        // The wait is longer than this, and is not the workers' doing.
        let limit = ms(2500);
        let hog = Hog::new();
        // Those behind the first do not each wait their own time.
        let replies = [(); 50].map(|()| asked.with_timeout(limit).send().open(1));
        let requests = [(); 50].map(|()| told.with_timeout(limit).send().positions(&files(1)));
        let spawning = thread::spawn(|| ClerkProxy::new().spawn().unwrap_err());
        let mut errors = vec![sender.send(open()).unwrap_err(), spawning.join().unwrap()];
        errors.extend(replies.map(|call| call.recv_timeout(PATIENCE).unwrap_err()));
        errors.extend(requests.map(|call| call.recv_timeout(PATIENCE).unwrap_err()));
        for error in errors {
            assert!(error.to_string().contains("this user's unreceived messages"), "{error}");
            assert!(!error.state_lost());
        }
        asked.open(0).unwrap();
        drop(hog);
        assert_unharmed(&asked);
        assert_unharmed(&told);
    });
}
