//! Proxies that are tied to one life of one worker.

use crate::clerk::*;
use procworker::ErrorKind;
use procworker_tests::*;

#[test]
fn once_its_life_has_ended_every_call_fails_whoever_else_has_heard() {
    with_one_worker(|spec| {
        let clerk = spec.restart(FRAGILE).spawn().unwrap();
        let pinned = clerk.handle().pinned().recv().unwrap();
        assert_eq!(pinned.count().unwrap(), 1);
        pinned.echo(7, true).unwrap_err();
        assert_eq!(clerk.count().unwrap(), 1);
        for _ in 0..2 {
            let error = never_ran(pinned.count(), ErrorKind::Panicked);
            assert!(error.state_lost() && error.to_string().contains("7 is fatal"), "{error}");
        }
        assert!(pinned.handle().pinned().recv().is_err());

        let pinned = clerk.handle().pinned().recv().unwrap();
        clerk.handle().restart().unwrap();
        assert!(never_ran(pinned.count(), ErrorKind::Stopped).state_lost());
    });
}

#[test]
fn a_request_for_a_pin_tells_of_state_that_was_lost_unheard() {
    let (clerk, events) = observed(ClerkProxy::new().restart(FRAGILE));
    kill(clerk.pid().unwrap());
    events.skip_to("crashed");
    assert!(never_ran(clerk.handle().pinned().recv(), ErrorKind::Died).state_lost());
    assert_eq!(clerk.handle().pinned().recv().unwrap().count().unwrap(), 1);
}

#[test]
fn a_pin_waits_its_turn_in_a_pool_and_has_the_worker_until_its_last_clone_goes() {
    let pool = ClerkProxy::new().pool(1).spawn().unwrap();
    let held = pool.occupy();
    let before = pool.send().count();
    drop(pool.handle().pinned());
    let pin = pool.handle().pinned();
    let after = pool.send().count();
    assert_eq!(pool.load(), (1, 1, 3));
    let pid = held.pid;
    drop(held);
    let pinned = pin.recv().unwrap();
    let clone = pinned.handle().pinned().recv().unwrap().with_timeout(PATIENCE);
    assert_eq!((before.recv().unwrap(), pinned.count().unwrap()), (1, 2));
    assert_eq!(pinned.handle().pid(), Some(pid));
    drop(pinned);
    let last = clone.send().count();
    drop(clone);
    assert_eq!((last.recv().unwrap(), after.recv().unwrap()), (3, 4));
    pool.handle().watch().unwrap();
}

#[test]
fn a_pin_is_refused_like_a_call() {
    let pool = ClerkProxy::new().pool(1).max_queue(0).spawn().unwrap();
    let _pinned = pool.handle().pinned().recv().unwrap();
    never_ran(pool.handle().pinned().recv(), ErrorKind::Busy);
    pool.handle().kill();
    never_ran(pool.handle().pinned().recv(), ErrorKind::Stopped);
}

#[test]
fn a_pinned_call_does_not_wait_for_room_in_the_queue() {
    let pool = ClerkProxy::new().pool(1).spawn().unwrap();
    let pinned = pool.handle().pinned().recv().unwrap();
    let large = pool.send().measure(vec![0; 65 << 20]);
    assert_eq!(pinned.count().unwrap(), 1);
    drop(pinned);
    assert_eq!(large.recv().unwrap(), 65 << 20);
}

#[test]
fn a_pinned_handle_ends_only_its_own_life_and_the_pool_replaces_that() {
    fn check(pool: ClerkProxy) {
        let ends: [fn(&ClerkProxy); 3] = [
            |pinned| pinned.handle().kill(),
            |pinned| pinned.handle().shutdown(PATIENCE).unwrap(),
            |pinned| pinned.handle().restart().unwrap(),
        ];
        let neighbour = pool.handle().pinned().recv().unwrap();
        for (end, count) in ends.into_iter().zip(1..) {
            let pinned = pool.handle().pinned().recv().unwrap();
            pinned.count().unwrap();
            end(&pinned);
            assert!(!pinned.handle().is_alive());
            assert_eq!(pinned.handle().pid(), None);
            assert!(never_ran(pinned.count(), ErrorKind::Stopped).state_lost());

            assert!(pool.handle().is_alive());
            assert_eq!(neighbour.count().unwrap(), count);
            assert_eq!(pool.count().unwrap(), 1);
        }
        assert_eq!(pool.handle().stats().crashes, 0);
    }
    in_every_way(ClerkProxy::new().pool(2), check);
}

#[test]
fn a_pinned_kill_cuts_off_its_own_call_and_none_that_waits_in_the_pool() {
    let pool = ClerkProxy::new().pool(1).spawn().unwrap();
    let pinned = pool.handle().pinned().recv().unwrap();
    let held = pinned.occupy();
    let waiting = pool.send().count();
    pinned.handle().kill();
    assert!(reaped(held.pid));
    assert_eq!(held.call.recv().unwrap_err().kind(), ErrorKind::Stopped);
    assert_eq!(waiting.recv().unwrap(), 1);
}

#[test]
fn a_pinned_kill_does_nothing_once_its_life_has_ended() {
    let check = |clerk: ClerkProxy| {
        let pinned = clerk.handle().pinned().recv().unwrap();
        pinned.echo(0, true).unwrap_err();
        assert_eq!(clerk.count().unwrap(), 1);
        pinned.handle().kill();
        assert_eq!(clerk.count().unwrap(), 2);
        assert!(!pinned.handle().is_alive());
        assert!(pinned.handle().workers().is_empty());
    };
    in_every_way(ClerkProxy::new().restart(FRAGILE), check);
    in_every_way(ClerkProxy::new().restart(FRAGILE).pool(1), check);
}

#[test]
fn a_pinned_handle_describes_only_its_own_life() {
    let check = |pool: ClerkProxy| {
        let pinned = pool.handle().pinned().recv().unwrap();
        let pid = pinned.pid().unwrap();
        assert_eq!(pinned.handle().pid(), Some(pid));
        assert_eq!(pinned.pids(), [pid]);

        let own_name = pinned.handle().workers().remove(0).name;
        let other_name = if own_name == "Clerk-0" { "Clerk-1" } else { "Clerk-0" };
        let stack = pinned.handle().stack_trace().unwrap();
        assert!(!stack.is_empty() && !stack.contains(other_name), "{stack}");
    };
    let spec = ClerkProxy::new().pool(2);
    check(spec.spawn().unwrap());
    in_a_holder(&spec, check);
}
