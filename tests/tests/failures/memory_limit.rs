//! `memory_limit` and `above_memory` count the memory that a worker has filled for itself.

use crate::risky::*;
use procworker::{Error, ErrorKind, Func, Output, Recycle, Shared};
use procworker_tests::*;
use std::hint::black_box;

const MIB: usize = 1 << 20;
const LIMIT: u64 = 64 << 20;

fn limited() -> RiskyProxy {
    RiskyProxy::new().memory_limit(LIMIT).output(Output::Discard).spawn().unwrap()
}

#[inline(never)]
fn hoards((): ()) {
    let _hoard = black_box(vec![1u8; 128 * MIB]);
    forever()
}

#[track_caller]
fn assert_hit(error: &Error) {
    assert!(error.hit_memory_limit(), "{error:?}");
    assert_eq!(error.kind(), ErrorKind::Died);
    assert_has(error, "after it reached its memory limit of 64 MiB");
}

/// Reserves address space as mimalloc and jemalloc do, which then hand out its pages one by one.
#[cfg(unix)]
fn reserve_arena() -> &'static mut [u8] {
    const SIZE: usize = 1 << 30;
    let rights = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the kernel chooses the address, and the zeroed memory is never unmapped.
    unsafe {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
        let start = libc::mmap(std::ptr::null_mut(), SIZE, rights, flags, -1, 0);
        assert_ne!(start, libc::MAP_FAILED);
        std::slice::from_raw_parts_mut(start.cast(), SIZE)
    }
}

/// Returns once the parent has looked at the worker's memory as it is now, and found it within bounds.
#[cfg(unix)]
fn outlast_a_look(worker: &RiskyProxy) {
    // No pause between two looks is longer. The monitor then looks before it passes a stack on.
    std::thread::sleep(ms(100));
    worker.handle().stack_trace().unwrap();
    worker.handle().stack_trace().unwrap();
    worker.step().unwrap();
}

#[test]
fn a_worker_that_passes_its_memory_limit_is_ended_and_says_where() {
    let worker = limited();
    worker.run(Func::new(|()| drop(black_box(vec![1u8; 8 * MIB])))).unwrap();
    let error = worker.with_timeout(PATIENCE).run(Func::new(hoards)).unwrap_err();
    assert_hit(&error);
    assert!(error.state_lost());
    // Windows gives no stack for an abort, and musl none from within its own code.
    if cfg!(all(unix, not(target_env = "musl"))) {
        assert_has(stack(&error), "hoards");
    }
}

#[test]
fn the_holder_of_a_passed_proxy_is_told_of_the_memory_limit_too() {
    let spec = RiskyProxy::new().memory_limit(LIMIT).output(Output::Discard).timeout(PATIENCE);
    in_a_holder(&spec, |worker| assert_hit(&worker.run(Func::new(hoards)).unwrap_err()));
}

#[test]
fn a_request_that_no_machine_could_meet_hits_the_memory_limit() {
    let absurd = Func::new(|()| drop(black_box(vec![1u8; 1 << 60])));
    let spec = RiskyProxy::new().memory_limit(LIMIT).output(Output::Discard);
    let backtraces: &[&str] = if cfg!(target_env = "musl") { &["0"] } else { &["0", "1"] };
    for backtrace in backtraces {
        let worker = spec.clone().env("RUST_BACKTRACE", backtrace).spawn().unwrap();
        assert_hit(&worker.run(absurd.clone()).unwrap_err());
    }
}

#[test]
fn other_deaths_are_not_put_down_to_the_memory_limit() {
    let aborted = limited().run(Func::new(|()| std::process::abort())).unwrap_err();
    let worker = limited();
    let call = worker.stuck();
    kill(worker.pid());
    for error in [aborted, limited().segfault().unwrap_err(), call.recv().unwrap_err()] {
        assert!(!error.hit_memory_limit() && !error.to_string().contains("limit"), "{error}");
    }
}

#[test]
fn a_memory_limit_binds_the_constructor() {
    let spec = RiskyProxy::after(Func::new(hoards)).memory_limit(LIMIT).output(Output::Discard);
    assert_hit(&spec.spawn().unwrap_err());
}

#[cfg(unix)]
#[test]
fn reserved_arenas_idle_threads_and_shared_buffers_do_not_count() {
    let worker = limited();
    let data = Shared::<u8>::zeroed(128 * MIB).unwrap();
    let stay_small = Func::with(data, |data, ()| {
        reserve_arena()[..8 * MIB].fill(1);
        for _ in 0..32 {
            std::thread::Builder::new().stack_size(8 * MIB).spawn(|| forever()).unwrap();
        }
        data.write(..).unwrap().fill(1);
        std::mem::forget(data.clone());
    });
    worker.run(stay_small).unwrap();
    outlast_a_look(&worker);
}

#[cfg(unix)]
#[test]
fn the_pages_of_an_arena_count_as_they_are_filled() {
    let fill = Func::new(|()| {
        black_box(&mut reserve_arena()[..128 * MIB]).fill(1);
        forever()
    });
    assert_hit(&limited().with_timeout(PATIENCE).run(fill).unwrap_err());
}

#[cfg(unix)]
#[test]
fn a_worker_that_blocks_signals_is_ended_all_the_same() {
    let worker = limited();
    worker.run(Func::new(|()| block_all_signals())).unwrap();
    assert_hit(&worker.with_timeout(PATIENCE).run(Func::new(hoards)).unwrap_err());
}

#[cfg(unix)]
#[test]
fn the_memory_of_a_large_parent_is_not_taken_for_its_workers() {
    let _hoard = black_box(vec![1u8; 128 * MIB]);
    for _ in 0..20 {
        assert_eq!(limited().step().unwrap(), 1);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_limit_holds_for_a_process_that_the_worker_starts() {
    let start = Func::new(|()| _ = wait_for(fork(|| hoards(()))));
    assert_hit(&limited().with_timeout(PATIENCE).run(start).unwrap_err());
}

/// Waits until neither the worker nor any thread of procworker's in this process is scheduled.
#[cfg(all(target_os = "linux", not(procworker_posix)))]
fn await_rest(worker: &RiskyProxy) {
    let switches = || {
        let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        let others = threads.filter(|thread| thread.file_name() != *std::process::id().to_string());
        let all = others.map(|thread| thread.path()).chain([worker.pid().to_string().into()]);
        Vec::from_iter(all.map(|thread| status_field(thread, "voluntary_ctxt_switches")))
    };
    eventually("all rest for several of the longest pauses", || {
        let before = switches();
        std::thread::sleep(ms(400));
        switches() == before
    });
}

#[cfg(all(target_os = "linux", not(procworker_posix)))]
#[test]
fn a_resting_worker_is_not_looked_at_until_one_of_its_threads_grows() {
    isolated(|()| {
        let worker = limited();
        worker.start_helper().unwrap();
        let (gate, opener) = gate();
        let start = Func::with(procworker::Fd(gate), |gate, ()| {
            let gate = gate.0.try_clone().unwrap();
            std::thread::spawn(|| {
                pass(gate);
                hoards(());
            });
        });
        worker.run(start).unwrap();

        await_rest(&worker);
        let pid = worker.pid();
        drop(opener);
        eventually("it is ended", || reaped(pid));
        assert_hit(&worker.handle().watch().unwrap_err());
    });
}

#[test]
fn a_shared_data_set_is_no_leak_and_a_leak_beside_it_is_one() {
    let spec = RiskyProxy::new().pool(1).recycle(Recycle::new().above_memory(LIMIT));
    let pool = spec.spawn().unwrap();
    let pid = || pool.ask(Func::new(|()| std::process::id())).unwrap();
    let first = pid();
    let fill = Func::with(Shared::<u8>::zeroed(128 * MIB).unwrap(), |data, ()| {
        data.write(..).unwrap().fill(1);
        std::mem::forget(data.clone());
    });
    pool.run(fill).unwrap();
    assert_eq!(pid(), first);
    pool.run(Func::new(|()| std::mem::forget(black_box(vec![1u8; 80 * MIB])))).unwrap();
    eventually("it is replaced", || pid() != first);
}
