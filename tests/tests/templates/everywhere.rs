//! What holds for a template whether or not the system can fork.

use crate::model::*;
use procworker::{ErrorKind, Output, Restart, Task, worker};
use procworker_tests::*;

#[test]
fn each_call_gets_a_process_that_has_seen_no_other_and_has_run_the_hook() {
    let (spec, counts) = template();
    let pool = fresh(spec, 2).spawn().unwrap();
    for input in 0..10 {
        assert_eq!(pool.see(input).unwrap(), [input]);
    }
    pool.handle().shutdown(PATIENCE).unwrap();
    let [built, hooked, dropped] =
        [Step::Built, Step::Hooked, Step::Dropped].map(|step| counts.of(step));
    assert!(hooked >= 10);
    assert_eq!(built, if CAN_FORK { 1 } else { hooked });
    assert_eq!(dropped, built);
}

#[test]
fn the_hook_does_not_run_without_a_template() {
    let counts = Counts::new();
    ModelProxy::load(counts.clone()).spawn().unwrap().see(1).unwrap();
    assert_eq!(counts.of(Step::Hooked), 0);
}

#[test]
fn a_failed_constructor_fails_the_spawn_with_its_value_and_its_output() {
    for workers in [None, Some(3)] {
        let (spec, counts) = template();
        counts.add(Step::Broken);
        let spec =
            workers.into_iter().fold(spec.output(Output::Collect), |spec, size| spec.pool(size));
        let error = expect(spec.spawn(), ErrorKind::Failed, "in `load`: no licence");
        assert_eq!(error.downcast_ref(), Some(&NoLicence(7)));
        assert!(format!("{error:?}").contains("looking for a licence"), "{error:?}");
    }
}

#[test]
fn a_constructor_that_crashes_gives_its_stack() {
    let error = ModelProxy::doomed().template().spawn().unwrap_err();
    assert_eq!(Death::of(&error), Some(Death::Abort), "{error:?}");
    assert!(error.backtrace().unwrap().contains("doomed"), "{error:?}");
}

#[worker]
trait Seeded {
    #[worker(after_fork)]
    fn reseed(&mut self) -> Result<(), String>;
    fn seed(&self) -> u32;
}

struct Dice(Option<u32>);

impl Seeded for Dice {
    fn reseed(&mut self) -> Result<(), String> {
        *self.0.as_mut().ok_or("no entropy")? = std::process::id();
        Ok(())
    }

    fn seed(&self) -> u32 {
        self.0.unwrap()
    }
}

#[test]
fn a_trait_has_a_hook_too_and_its_error_fails_the_start() {
    let dice = SeededProxy::from_fn(Some(0), Dice).template().spawn().unwrap();
    assert_eq!(dice.seed().ok(), dice.handle().pid());
    expect(SeededProxy::from_fn(None, Dice).template().spawn(), ErrorKind::Failed, "no entropy");
}

#[worker]
struct Counter {
    count: u32,
    steps: Vec<String>,
}

#[worker]
impl Counter {
    pub fn new() -> Self {
        Self { count: 0, steps: Vec::new() }
    }

    pub fn next(&mut self) -> (u32, String) {
        self.count += 1;
        (self.count, self.steps.join(" "))
    }

    pub fn exit(&mut self) {
        std::process::exit(1)
    }

    #[cfg(any())]
    #[worker(after_fork, owns_resources)]
    fn absent(&mut self) {}

    #[cfg(not(any()))]
    #[worker(after_fork)]
    fn hook(&mut self) {
        self.steps.push("hook".into());
    }

    #[worker(save)]
    fn save(&self) -> u32 {
        self.count
    }

    #[worker(restore)]
    fn restore(&mut self, count: u32) {
        self.count = count;
        self.steps.push("restore".into());
    }
}

#[test]
fn a_saved_state_is_restored_after_the_hook_with_or_without_a_standby() {
    let spec = CounterProxy::new().template().restart(Restart::on_crash());
    for spec in [spec.clone(), spec.standby()] {
        let counter = spec.spawn().unwrap();
        assert_eq!(counter.next().unwrap(), (1, "hook".into()));
        assert!(!counter.exit().unwrap_err().state_lost());
        assert_eq!(counter.next().unwrap(), (2, "hook restore".into()));
    }
}

#[test]
fn a_thread_and_a_task_take_no_template() {
    expect(template().0.in_thread().spawn(), ErrorKind::Config, "`template` needs a process");
    expect(Task::new((), |()| ()).template().spawn(), ErrorKind::Config, "takes no `template`");
}

#[test]
fn what_cannot_fork_says_why_and_goes_on() {
    let spec = ModelProxy::load(Counts::new());
    let mut cases =
        vec![(spec.clone().in_thread(), "needs a process"), (spec.clone().pool(1), "pinned")];
    if !CAN_FORK {
        cases.push((spec, "only on Linux"));
    }
    for (spec, words) in cases {
        let model = spec.spawn().unwrap();
        let error = expect(model.handle().fork().recv(), ErrorKind::Config, words);
        assert!(!error.state_lost());
        assert_eq!(model.see(1).unwrap(), [1]);
    }
}
