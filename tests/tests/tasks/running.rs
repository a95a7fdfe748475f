//! What a task may run, and the options that it takes.

use crate::double;
use procworker::{ErrorKind, Output, Restart, Shared, Task, join_all, spawn};
use procworker_tests::{PATIENCE, forever, ms};

#[test]
fn a_function_a_generic_one_and_a_closure_all_run() {
    assert_eq!(spawn(21, double).unwrap().join().unwrap(), 42);
    assert_eq!(
        spawn(Some(None), std::convert::identity::<Option<Option<u8>>>).unwrap().join().unwrap(),
        Some(None)
    );
    let json = spawn("key".to_string(), |key| serde_json::json!({ key: [1, null] }));
    assert_eq!(json.unwrap().join().unwrap().to_string(), r#"{"key":[1,null]}"#);
}

#[test]
fn a_spec_starts_any_number_of_tasks_with_its_options() {
    let spec =
        Task::new((), |()| (std::env::var("WHO").unwrap(), std::env::current_dir().unwrap()));
    let above = std::env::current_dir().unwrap().parent().unwrap().to_owned();
    let spec = spec.env("WHO", "me").current_dir(&above);
    let values = join_all([spec.spawn().unwrap(), spec.start().recv().unwrap()]).unwrap();
    assert_eq!(values, vec![("me".to_string(), above); 2]);
    let here = Task::new((), |()| std::process::id()).in_thread().spawn().unwrap();
    assert_eq!(here.join().unwrap(), std::process::id());
}

#[test]
fn limits_on_time_and_size_hold() {
    let error =
        Task::<()>::new((), |()| forever()).timeout(ms(30)).spawn().unwrap().join().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
    let large = Task::new((), |()| vec![0u8; 2000]).max_message(1000);
    assert_eq!(large.spawn().unwrap().join().unwrap_err().kind(), ErrorKind::TooLarge);
}

#[test]
fn a_memory_limit_holds() {
    let greedy = Task::new((), |()| std::hint::black_box(vec![1u8; 1 << 30]).len());
    let error = greedy.memory_limit(200 << 20).output(Output::Discard).spawn().unwrap().join();
    assert!(error.unwrap_err().hit_memory_limit());
}

#[test]
fn a_policy_runs_the_function_again_until_its_limit() {
    let run = |allowed| {
        let task = Task::new(Shared::<u32>::zeroed(1).unwrap(), |runs| {
            runs.write(..).unwrap()[0] += 1;
            let run = runs.read(..).unwrap()[0];
            println!("run {run}");
            if run < 3 { std::process::exit(1) } else { run }
        });
        let policy = Restart::on_crash().limit(allowed, PATIENCE);
        task.restart(policy).output(Output::Collect).spawn().unwrap().join()
    };
    assert_eq!(run(2).unwrap(), 3);
    let error = run(1).unwrap_err();
    assert_eq!(error.exit_code(), Some(1));
    assert!(error.output().iter().map(|line| &line.text).eq(["run 2"]));
}
