//! Calls that are gone take no memory, and no room in a queue.

use crate::clerk::*;
use futures_lite::future::{block_on, poll_once};
use procworker::{Batch, ErrorKind, Shared, recv_all};
use procworker_tests::*;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const MIB: usize = 1 << 20;
/// So many calls that a few dozen bytes for each would be more than [`SLACK`].
const MANY: usize = 20_000;
/// What buffers and tables may keep for the next call.
const SLACK: usize = MIB / 2;

fn growth_since(before: usize) -> usize {
    heap_bytes().saturating_sub(before)
}

fn send_and_cancel(clerk: &ClerkProxy, bytes: usize) {
    let call = clerk.send().measure(vec![0; bytes]);
    call.cancel();
    never_ran(call.recv(), ErrorKind::Cancelled);
}

/// Has [`MANY`] calls wait at once, and then takes their replies.
fn burst(clerk: &ClerkProxy) {
    let held = clerk.occupy();
    let calls = Vec::from_iter((0..MANY).map(|_| clerk.send().count()));
    held.finish().unwrap();
    recv_all(calls).unwrap();
}

#[track_caller]
fn await_memory_of(clerk: &ClerkProxy, before: usize) {
    eventually("the memory is given back", || {
        clerk.count().unwrap();
        growth_since(before) < SLACK
    });
}

#[test]
fn a_cancel_frees_the_arguments_while_the_worker_is_still_busy() {
    isolated(|()| {
        with_one_worker(|spec| {
            let clerk = spec.spawn().unwrap();
            let _held = clerk.occupy();
            let before = heap_bytes();
            let calls = [(); 48].map(|()| clerk.send().measure(vec![0; MIB]));
            for call in &calls {
                call.cancel();
            }
            let growth = growth_since(before);
            assert!(growth < 8 * MIB, "{growth} bytes are kept");
        });
    });
}

#[test]
fn an_expiry_frees_the_arguments_while_the_worker_is_still_busy() {
    isolated(|()| {
        with_one_worker(|spec| {
            let clerk = spec.queue_timeout(ms(1000)).spawn().unwrap();
            let _held = clerk.occupy();
            let before = heap_bytes();
            let calls = [(); 48].map(|()| clerk.send().measure(vec![0; MIB]));
            assert!(calls.iter().all(|call| call.wait(PATIENCE)));
            let growth = growth_since(before);
            assert!(growth < 8 * MIB, "{growth} bytes are kept");
        });
    });
}

#[test]
fn cancelled_calls_do_not_pile_up_behind_a_busy_worker() {
    isolated(|()| {
        with_one_worker(|spec| {
            let clerk = spec.spawn().unwrap();
            let _held = clerk.occupy();
            // These fill whatever is bounded.
            for _ in 0..MANY {
                send_and_cancel(&clerk, 0);
            }
            let before = heap_bytes();
            for _ in 0..MANY {
                send_and_cancel(&clerk, 0);
            }
            let growth = growth_since(before);
            assert!(growth < SLACK, "{growth} bytes are kept");
        });
    });
}

#[test]
fn cancelled_calls_never_fill_a_bounded_queue() {
    let check = |clerk: ClerkProxy| {
        let held = clerk.occupy();
        // Together they are more than the 64 MiB that may wait.
        for _ in 0..100 {
            send_and_cancel(&clerk, MIB);
        }
        for _ in 0..2000 {
            send_and_cancel(&clerk, 0);
        }
        assert_eq!(clerk.load(), (1, 1, 0));
        let calls = [(); 2].map(|()| clerk.send().count());
        held.finish().unwrap();
        assert_eq!(recv_all(calls).unwrap(), [1, 2]);
    };
    in_every_way(ClerkProxy::new().max_queue(2), check);
    in_every_way(ClerkProxy::new().max_queue(2).pool(1), check);
}

#[test]
fn a_burst_leaves_no_memory() {
    isolated(|()| {
        with_one_worker(|spec| {
            let clerk = spec.spawn().unwrap();
            clerk.count().unwrap();
            let before = heap_bytes();
            burst(&clerk);
            await_memory_of(&clerk, before);
        });
    });
}

#[test]
fn a_burst_through_a_passed_proxy_leaves_no_memory_on_either_side() {
    isolated(|()| {
        let clerk = ClerkProxy::new().spawn().unwrap();
        let (done, is_done) = procworker::channel().unwrap();
        let (go, wait) = procworker::channel::<()>().unwrap();
        let before = heap_bytes();
        let holder = procworker::spawn((clerk.clone(), done, wait), |(clerk, done, wait)| {
            clerk.count().unwrap();
            let before = heap_bytes();
            burst(&clerk);
            await_memory_of(&clerk, before);
            done.send(()).unwrap();
            // The owner has to give its memory back while this proxy is still held.
            _ = wait.recv();
        });
        let holder = holder.unwrap();
        if is_done.recv_timeout(PATIENCE * 2).is_ok() {
            await_memory_of(&clerk, before);
        }
        drop(go);
        holder.join().unwrap();
    });
}

#[test]
fn the_deadline_of_a_batch_that_is_gone_takes_no_memory() {
    isolated(|()| {
        let pools = [(); 2].map(|()| ClerkProxy::new().pool(1).spawn().unwrap());
        // Their limits are alarms that come before those of the batches.
        let _held = pools.each_ref().map(|pool| pool.with_timeout(PATIENCE * 10).occupy());
        let before = heap_bytes();
        for _ in 0..2 * MANY {
            let batch = Batch::from_iter([pools[0].send().count().cancel_on_drop()]);
            block_on(poll_once(batch.timeout(PATIENCE * 60).into_future()));
        }
        eventually("the memory is given back", || growth_since(before) < SLACK);
    });
}

#[test]
fn values_of_every_kind_travel_under_an_allocator_that_aligns_only_as_asked() {
    let bytes = vec![7u8; MIB];
    assert_eq!(bytes.as_ptr().addr() % 2, 1);
    let values = (bytes, vec![0.5f64; 1 << 16], vec![[1.5f32; 3]; 1 << 10], vec![9u16; 999]);
    let shared = Shared::from_slice(&values.1).unwrap();
    let (sender, receiver) = procworker::channel().unwrap();
    let task = procworker::spawn((values.clone(), shared, sender), |(values, shared, sender)| {
        sender.send((values.clone(), shared)).unwrap();
        values
    });
    assert!(task.unwrap().join().unwrap() == values);
    let (sent, shared) = receiver.recv().unwrap();
    assert!(sent == values && *shared.read(..).unwrap() == *values.1);
}
