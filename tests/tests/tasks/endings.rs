//! How a task ends, and who hears of it.

use crate::double;
use procworker::{ErrorKind, Fd, Output, Restart, Task, join_all, spawn};
use procworker_tests::{PATIENCE, eventually, forever, gate, ms, pass, reaped};
use std::time::Duration;

fn endless() -> Task<()> {
    spawn((), |()| forever()).unwrap()
}

#[test]
fn waiting_is_not_killing() {
    let (closed, opener) = gate();
    let task = spawn(Fd(closed), |closed| pass(closed.0)).unwrap();
    assert!(!task.wait(ms(20)) && task.is_alive() && task.watch().is_ok());
    drop(opener);
    assert!(task.wait(PATIENCE) && !task.is_alive());
    assert_eq!(task.pid(), None);
    task.join().unwrap();
}

#[test]
fn watch_and_join_both_tell_of_a_panic_with_its_name_and_output() {
    let task = Task::<()>::new((), |()| {
        print!("no ending");
        panic!("diverged")
    });
    let task = task.name("fit").output(Output::Collect).spawn().unwrap();
    eventually("watch fails", || task.watch().is_err());
    assert_eq!(task.watch().unwrap_err().kind(), ErrorKind::Panicked);
    let error = task.join().unwrap_err();
    assert!(error.to_string().starts_with("fit panicked in `run`: diverged"), "{error}");
    assert_eq!(error.output()[0].text, "no ending");
}

#[test]
fn a_task_that_has_been_awaited_can_still_be_watched() {
    let mut task = spawn(4, double).unwrap();
    assert_eq!(futures_lite::future::block_on(&mut task).unwrap(), 8);
    task.watch().unwrap();
}

#[test]
fn an_exit_with_code_zero_is_a_death() {
    let error = spawn::<(), ()>((), |()| std::process::exit(0)).unwrap().join().unwrap_err();
    assert_eq!((error.kind(), error.exit_code()), (ErrorKind::Died, Some(0)));
}

#[test]
fn a_kill_is_no_failure_to_watch_but_leaves_no_value() {
    let task = endless();
    let pid = task.pid().unwrap();
    task.kill();
    assert!(reaped(pid) && task.watch().is_ok());
    assert_eq!(task.join().unwrap_err().kind(), ErrorKind::Stopped);
}

#[test]
fn dropping_a_task_kills_it_with_no_grace() {
    let task = Task::<()>::new((), |()| forever()).grace(Duration::MAX).spawn().unwrap();
    let pid = task.pid().unwrap();
    drop(task);
    assert!(reaped(pid));
}

#[test]
fn join_all_gives_the_first_failure_with_its_output_and_stops_the_rest() {
    let failing = Task::new((), |()| {
        println!("last words");
        std::process::exit(4)
    });
    let tasks = [endless(), failing.output(Output::Collect).spawn().unwrap(), endless()];
    let pids = [&tasks[0], &tasks[2]].map(|task| task.pid().unwrap());
    let error = join_all(tasks).unwrap_err();
    assert_eq!((error.exit_code(), error.output()[0].text.as_str()), (Some(4), "last words"));
    assert!(pids.into_iter().all(reaped));
    assert_eq!(join_all(Vec::<Task<u8>>::new()).unwrap(), [0; 0]);
}

#[test]
fn a_channel_given_to_a_task_closes_when_the_task_ends() {
    for policy in [Restart::never(), Restart::on_crash()] {
        let (sender, receiver) = procworker::channel().unwrap();
        let count = |sender: procworker::Sender<u8>| {
            for n in 0..3 {
                sender.send(n).unwrap();
            }
        };
        let task = Task::new(sender, count).restart(policy).spawn().unwrap();
        assert_eq!(receiver.iter().collect::<Vec<_>>(), [0, 1, 2]);
        task.join().unwrap();
    }
}
