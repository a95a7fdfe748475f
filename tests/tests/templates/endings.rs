//! How forks and templates end, and what is left of them.

use crate::model::*;
use procworker::{ErrorKind, EventKind, Receiver, Sender, channel, worker};
use procworker_tests::*;
use std::sync::mpsc;

/// Has one of `model`'s workers wait in a call, and gives its process and the way to end the wait.
fn hold(model: &ModelProxy) -> (procworker::Pending<()>, u32, Sender<Option<i32>>) {
    let (begun, has_begun) = channel().unwrap();
    let (go, gets_go) = channel().unwrap();
    let call = model.send().wait(begun, gets_go);
    (call, has_begun.recv().unwrap(), go)
}

#[test]
fn the_crash_of_a_fork_is_explained_and_leaves_nothing() {
    let pool = template().0.pool(1).spawn().unwrap();
    let error = pool.abort().unwrap_err();
    assert_eq!(Death::of(&error), Some(Death::Abort));
    assert!(error.backtrace().unwrap().contains("abort"), "{error:?}");
    assert!(reaped(error.pid().unwrap()));

    let helper = pool.start_helper().unwrap();
    assert_eq!(pool.exit(3).unwrap_err().exit_code(), Some(3));
    eventually("its own child has ended", || ended(helper));

    let (call, process, _go) = hold(&pool);
    kill(process);
    assert_eq!(Death::of(&call.recv().unwrap_err()), Some(Death::Kill));
    assert!(reaped(process));
}

#[test]
fn a_template_that_dies_is_built_again_and_fails_no_call() {
    let (spec, counts) = template();
    let (sender, events) = mpsc::channel();
    let spec = spec.on_event(move |event| {
        if let EventKind::Crashed(_) = event.kind {
            sender.send(event.worker.clone()).unwrap();
        }
    });
    let pool = fresh(spec, 2).spawn().unwrap();
    let first = pool.builder().unwrap();
    let (call, _, go) = hold(&pool);
    kill(first);
    assert_eq!(events.recv().unwrap(), "Model template");
    for input in 0..5 {
        assert_eq!(pool.see(input).unwrap(), [input]);
    }
    go.send(None).unwrap();
    call.recv().unwrap();
    assert_eq!(counts.of(Step::Built), 2);
}

#[test]
fn a_fork_that_has_lost_its_template_is_still_watched_and_can_be_killed() {
    let model = template().0.spawn().unwrap();
    let builder = model.builder().unwrap();
    kill(builder);
    eventually("the template is gone", || reaped(builder));
    let error = expect(model.with_timeout(ms(50)).hang(), ErrorKind::Timeout, "overran");
    assert!(ended(error.pid().unwrap()));

    model.handle().restart().unwrap();
    let builder = model.builder().unwrap();
    kill(builder);
    eventually("the template is gone", || reaped(builder));
    assert_eq!(Death::of(&model.abort().unwrap_err()), Some(Death::Abort));
}

#[test]
fn the_end_of_a_fork_is_seen_while_its_template_is_frozen() {
    let model = template().0.grace(ms(10)).spawn().unwrap();
    let builder = model.builder().unwrap();
    freeze(builder);
    assert_eq!(model.exit(3).unwrap_err().exit_code(), Some(3));
    thaw(builder);
}

#[test]
fn the_template_drops_the_struct_before_a_shutdown_or_the_last_drop_returns() {
    let ends: [fn(ModelProxy) -> Option<ModelProxy>; 2] =
        [|_| None, |model| model.handle().shutdown(PATIENCE).map(|()| model).ok()];
    for end in ends {
        let (spec, counts) = template();
        let pool = spec.pool(2).spawn().unwrap();
        let processes = [pool.builder().unwrap(), pool.process().unwrap()];
        let _kept = end(pool);
        assert_eq!(counts.of(Step::Dropped), 1);
        assert!(processes.into_iter().all(reaped));
    }
}

#[test]
fn a_kill_ends_the_template_with_no_drop_and_a_restart_builds_another() {
    let (spec, counts) = template();
    let model = spec.spawn().unwrap();
    let builder = model.builder().unwrap();
    model.handle().kill();
    assert!(reaped(builder));
    model.handle().restart().unwrap();
    assert_eq!([Step::Built, Step::Dropped].map(|step| counts.of(step)), [2, 0]);
}

#[worker]
struct Touchy;

#[worker]
impl Touchy {
    pub fn new() -> Self {
        Self
    }
}

impl Drop for Touchy {
    fn drop(&mut self) {
        panic!("not now");
    }
}

#[test]
fn a_panic_in_the_templates_drop_fails_the_shutdown() {
    let touchy = TouchyProxy::new().template().spawn().unwrap();
    expect(touchy.handle().shutdown(PATIENCE), ErrorKind::Panicked, "not now");
}

#[test]
fn forks_branches_and_templates_end_with_a_parent_that_is_killed() {
    let (sender, receiver): (_, Receiver<Vec<u32>>) = channel().unwrap();
    let parent = procworker::spawn(sender, |sender| {
        let model = template().0.spawn().unwrap();
        let branch = model.handle().fork().recv().unwrap();
        let frozen = model.process().unwrap();
        let others =
            [model.builder(), branch.process(), model.start_helper(), branch.start_helper()];
        freeze(frozen);
        sender.send(others.into_iter().map(Result::unwrap).chain([frozen]).collect()).unwrap();
        forever() as ()
    });
    let parent = parent.unwrap();
    let processes = receiver.recv().unwrap();
    kill(parent.pid().unwrap());
    eventually("all have ended", || processes.iter().copied().all(ended));
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// `FORKS=100000` makes it the long run.
#[test]
fn many_forks_leave_no_memory_or_descriptor_in_the_parent_or_the_template() {
    isolated(|()| {
        let forks: u32 = std::env::var("FORKS").map_or(2000, |count| count.parse().unwrap());
        let pool = fresh(template().0, 2).spawn().unwrap();
        let builder = pool.builder().unwrap();
        let held_after = |calls| {
            for input in 0..calls {
                pool.see(input).unwrap();
            }
            // With both workers pinned, no fork is on its way in or out.
            let pins = [(); 2].map(|()| pool.handle().pinned().recv().unwrap());
            let children = format!("/proc/{builder}/task/{builder}/children");
            let children = || std::fs::read_to_string(&children).unwrap();
            eventually("only they are left", || {
                children().split_whitespace().count() == pins.len()
            });
            let anonymous = status_field(format!("/proc/{builder}"), "RssAnon");
            let kib: usize = anonymous.trim_end_matches(" kB").parse().unwrap();
            let descriptors = std::fs::read_dir(format!("/proc/{builder}/fd")).unwrap().count();
            ([count("fd"), descriptors], [heap_bytes(), kib << 10])
        };
        let (descriptors, memory) = held_after(forks.min(2000) / 2);
        let (later_descriptors, later_memory) = held_after(forks);
        println!("{descriptors:?} {memory:?}, then {later_descriptors:?} {later_memory:?}");
        // A template closes its copies of a fork's sockets a moment after it has sent them.
        assert!((0..2).all(|side| later_descriptors[side] <= descriptors[side] + 2));
        assert!((0..2).all(|side| later_memory[side] <= memory[side] + (16 << 10)));
    });
}

#[test]
fn an_origin_that_is_killed_in_the_midst_of_a_fork_leaves_a_subreaper_no_zombie() {
    isolated(|()| {
        adopt_orphans();
        for delay in (0..60).map(|step| std::time::Duration::from_micros(step * 20)) {
            let origin = ModelProxy::load(Counts::new()).spawn().unwrap();
            let process = origin.process().unwrap();
            let branch = origin.handle().fork();
            branch.wait(delay);
            kill(process);
            drop(branch.recv());

            let pool = template().0.pool(1).spawn().unwrap();
            let builder = pool.builder().unwrap();
            pool.handle().resize(4).unwrap();
            std::thread::sleep(delay);
            kill(builder);
        }
        eventually("no child is left", is_childless);
    });
}
