//! `Handle::fork`.

use crate::model::*;
use procworker::{ErrorKind, Output, Restart, worker};
use procworker_tests::*;

fn ordinary() -> (procworker::Spec<Model>, Counts) {
    let counts = Counts::new();
    (ModelProxy::load(counts.clone()), counts)
}

fn forks_after_the_calls_sent_so_far(origin: ModelProxy) {
    origin.send().see(1).detach();
    let branch = origin.handle().fork();
    let later = origin.send().see(2);
    assert_eq!(branch.recv().unwrap().see(3).unwrap(), [1, 3]);
    assert_eq!(later.recv().unwrap(), [1, 2]);
}

#[test]
fn a_worker_a_fork_a_pinned_worker_and_a_passed_proxy_fork_in_their_turn() {
    forks_after_the_calls_sent_so_far(ordinary().0.spawn().unwrap());
    forks_after_the_calls_sent_so_far(template().0.spawn().unwrap());
    let pool = fresh(template().0, 2).spawn().unwrap();
    forks_after_the_calls_sent_so_far(pool.handle().pinned().recv().unwrap());
    in_a_holder(&ordinary().0, forks_after_the_calls_sent_so_far);
}

#[test]
fn a_branch_is_a_child_that_outlives_its_origin_and_runs_the_hook_but_no_drop() {
    isolated(|()| {
        let (spec, counts) = ordinary();
        let origin = spec.spawn().unwrap();
        let branches = [(); 2].map(|()| origin.handle().fork());
        drop(origin);
        let [exiting, dropped] = branches.map(|branch| branch.recv().unwrap());
        let process = exiting.process().unwrap();
        assert_eq!(
            status_field(format!("/proc/{process}"), "PPid"),
            std::process::id().to_string()
        );
        assert_eq!(exiting.exit(3).unwrap_err().exit_code(), Some(3));
        drop(dropped);
        assert_eq!(
            [Step::Built, Step::Hooked, Step::Dropped].map(|step| counts.of(step)),
            [1, 2, 1]
        );
        assert!(is_childless());

        let mut is_subreaper: libc::c_int = 1;
        // SAFETY: the call writes one integer.
        unsafe { libc::prctl(libc::PR_GET_CHILD_SUBREAPER, &raw mut is_subreaper) };
        assert_eq!(is_subreaper, 0);
    });
}

#[test]
fn a_long_line_of_branches_keeps_its_state_and_its_stack() {
    let mut model = ordinary().0.spawn().unwrap();
    for generation in 0..200 {
        assert_eq!(model.see(generation).unwrap().len(), generation as usize + 1);
        model = model.handle().fork().recv().unwrap();
    }
    let stack = model.abort().unwrap_err().backtrace().unwrap().to_owned();
    assert!(stack.contains("abort") && stack.lines().count() < 30, "{stack}");
}

#[test]
fn a_branch_has_the_options_of_its_origin_and_restarts_by_the_constructor() {
    let (spec, counts) = ordinary();
    let origin =
        spec.name("game").restart(Restart::on_crash()).output(Output::Collect).spawn().unwrap();
    origin.see(1).unwrap();
    origin.say("origin").unwrap();
    let branch = origin.handle().fork().recv().unwrap();
    branch.say("branch").unwrap();
    for (model, line) in [(&origin, "[game]: origin"), (&branch, "[game]: branch")] {
        assert_eq!(Vec::from_iter(model.handle().output().iter().map(ToString::to_string)), [line]);
    }
    assert!(branch.abort().unwrap_err().state_lost());
    assert_eq!((branch.see(2).unwrap(), counts.of(Step::Built)), (vec![2], 2));
    assert_eq!(origin.see(3).unwrap(), [1, 3]);
}

#[test]
fn a_fork_behind_a_crash_tells_of_the_loss_only_if_it_is_received() {
    let origin = ordinary().0.restart(Restart::on_crash()).spawn().unwrap();
    origin.send().abort().detach();
    assert!(origin.handle().fork().recv().unwrap_err().state_lost());
    assert_eq!(origin.see(1).unwrap(), [1]);

    origin.send().abort().detach();
    let unheard = origin.handle().fork();
    assert!(unheard.wait(PATIENCE));
    drop(unheard);
    assert!(origin.see(2).unwrap_err().state_lost());
}

#[worker]
struct Page {
    counts: Counts,
    #[worker(get)]
    text: String,
}

#[worker]
impl Page {
    pub fn append(&mut self, text: &str) {
        self.text += text;
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        self.counts.add(Step::Dropped);
    }
}

#[worker]
struct Book {
    counts: Counts,
    cover: PageProxy,
}

#[worker]
impl Book {
    pub fn new(counts: Counts) -> Self {
        Self {
            cover: procworker::object(Page { counts: counts.clone(), text: "a".into() }),
            counts,
        }
    }

    pub fn cover(&self) -> PageProxy {
        self.cover.clone()
    }

    pub fn new_page(&self) -> PageProxy {
        procworker::object(Page { counts: self.counts.clone(), text: String::new() })
    }

    /// Gives the cover to a thread of its own, which sends what it finds.
    pub fn read_elsewhere(&self, found: procworker::Sender<String>) {
        let cover = self.cover.clone();
        std::thread::spawn(move || found.send(cover.text().unwrap()));
    }
}

#[test]
fn a_branch_has_copies_of_the_objects_and_drops_only_those_that_it_has_made() {
    let counts = Counts::new();
    let origin = BookProxy::new(counts.clone()).spawn().unwrap();
    let read_elsewhere = |book: &BookProxy| {
        let (found, has_found) = procworker::channel().unwrap();
        book.read_elsewhere(found).unwrap();
        let text = has_found.recv().unwrap();
        // The thread has ended once it has dropped its end.
        has_found.recv().unwrap_err();
        text
    };
    assert_eq!(read_elsewhere(&origin), "a");
    let loose = origin.new_page().unwrap();
    expect(loose.handle().fork().recv(), ErrorKind::Config, "an object cannot be forked");
    let branch = origin.handle().fork().recv().unwrap();
    branch.cover().unwrap().append("b").unwrap();
    assert_eq!(origin.cover().unwrap().text().unwrap(), "a");
    assert_eq!(read_elsewhere(&branch), "ab");

    let _made = branch.new_page().unwrap();
    branch.handle().shutdown(PATIENCE).unwrap();
    assert_eq!(counts.of(Step::Dropped), 1);
}

#[worker]
struct Tally(u32);

#[worker]
impl Tally {
    pub fn new() -> Self {
        Self(0)
    }

    pub fn next(&mut self) -> u32 {
        self.0 += 1;
        self.0
    }

    #[worker(save)]
    fn save(&self) -> u32 {
        self.0
    }

    #[worker(restore)]
    fn restore(&mut self, count: u32) {
        self.0 = count;
    }
}

#[test]
fn a_branch_that_saves_comes_back_with_the_state_that_it_was_forked_with() {
    let origin = TallyProxy::new().restart(Restart::on_crash()).spawn().unwrap();
    origin.next().unwrap();
    let branch = origin.handle().fork().recv().unwrap();
    origin.next().unwrap();
    kill(branch.handle().pid().unwrap());
    eventually("it has been restarted", || branch.handle().restarts() == 1);
    assert_eq!(branch.next().unwrap(), 2);
}

#[worker]
struct Counter;

#[worker]
impl Counter {
    pub fn each(&self, mut visit: impl FnMut()) {
        visit();
    }

    pub fn count(&mut self) -> impl Iterator<Item = u32> {
        0..
    }
}

#[test]
fn a_fork_that_would_wait_for_its_own_caller_fails_at_once() {
    let counter = procworker::Spec::from_fn((), |()| Counter).spawn().unwrap();
    let fork = || counter.handle().fork().recv();
    counter.each(|| drop(expect(fork(), ErrorKind::Config, "callback"))).unwrap();
    let mut numbers = counter.count().unwrap();
    assert_eq!(numbers.next().unwrap().unwrap(), 0);
    expect(fork(), ErrorKind::Busy, "its own caller reads");
    drop(numbers);
    fork().unwrap();
}
