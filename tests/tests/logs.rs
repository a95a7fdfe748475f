//! `log` records and `tracing` events on their way to the parent. A logger is global, so each test
//! is a process of its own.

use log::{Level, LevelFilter};
use procworker::{Restart, Task, worker};
use procworker_tests::*;
use std::sync::{Arc, Mutex};

#[worker]
struct Trainer;

#[worker]
impl Trainer {
    pub fn new() -> Self {
        Self
    }

    pub fn say(&self, text: &str) {
        log::info!("{text}");
    }

    pub fn level(&self) -> String {
        log::max_level().to_string()
    }

    pub fn say_and_die(&self, text: &str) {
        log::error!("{text}");
        procworker_tests::kill(std::process::id());
    }

    pub fn flood(&self, count: usize, spaces: usize) {
        let padding = " ".repeat(spaces);
        (0..count).for_each(|number| log::info!("{number}{padding}"));
    }

    pub fn trace(&self) {
        let _outer = tracing::info_span!("epoch", epoch = 7, step = 0).entered();
        let _inner = tracing::info_span!("batch", loss = tracing::field::Empty).entered();
        tracing::Span::current().record("loss", 0.5);
        tracing::info!(step = 2, "done");
    }

    pub fn chatter(&self) {
        std::thread::spawn(|| Self.flood(2000, 0));
    }

    pub fn echo(&self, bytes: Vec<u8>) -> Vec<u8> {
        bytes
    }
}

#[derive(Debug, PartialEq)]
struct Seen {
    level: Level,
    target: String,
    file: Option<String>,
    text: String,
}

static SEEN: Mutex<Vec<Seen>> = Mutex::new(Vec::new());

/// It calls its function before it keeps a record.
struct Logger(fn(&str));

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let (text, file) = (record.args().to_string(), record.file().map(Into::into));
        self.0(&text);
        let seen = Seen { level: record.level(), target: record.target().into(), file, text };
        SEEN.lock().unwrap().push(seen);
    }

    fn flush(&self) {}
}

fn install(before: fn(&str)) {
    log::set_logger(Box::leak(Box::new(Logger(before)))).unwrap();
    log::set_max_level(LevelFilter::Info);
}

fn texts() -> Vec<String> {
    SEEN.lock().unwrap().iter().map(|seen| seen.text.clone()).collect()
}

fn number(text: &str) -> Option<usize> {
    text.strip_prefix("[Trainer]: ")?.trim_end().parse().ok()
}

fn trainer() -> TrainerProxy {
    TrainerProxy::new().spawn().unwrap()
}

#[test]
fn a_record_keeps_its_level_target_and_place_and_is_filtered_in_the_child() {
    isolated(|()| {
        install(|_| ());
        let task = procworker::spawn((), |()| {
            log::warn!(target: "loss", "is {}", 3);
            log::debug!("{}", std::fmt::from_fn(|_| panic!("it was formatted")));
        });
        task.unwrap().join().unwrap();
        let (target, file, text) = ("loss".into(), Some(file!().into()), "[task]: is 3".into());
        assert_eq!(*SEEN.lock().unwrap(), [Seen { level: Level::Warn, target, file, text }]);
    });
}

#[test]
fn a_record_keeps_its_pairs() {
    struct Pairs;
    impl log::Log for Pairs {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, record: &log::Record<'_>) {
            let get = |key: &str| record.key_values().get(key.into()).unwrap();
            let numbers = (get("step").to_i64(), get("loss").to_f64(), get("done").to_bool());
            *GOT.lock().unwrap() = format!("{numbers:?} {} {}", get("user"), get("shape"));
        }
        fn flush(&self) {}
    }
    static GOT: Mutex<String> = Mutex::new(String::new());
    isolated(|()| {
        log::set_logger(&Pairs).unwrap();
        log::set_max_level(LevelFilter::Info);
        let task = procworker::spawn((), |()| {
            log::info!(step = -3, loss = 0.5, done = true, user = "ada", shape:? = [2, 3]; "hi");
        });
        task.unwrap().join().unwrap();
        assert_eq!(*GOT.lock().unwrap(), "(Some(-3), Some(0.5), Some(true)) ada [2, 3]");
    });
}

#[test]
fn a_worker_follows_the_level_even_from_before_there_was_a_logger() {
    isolated(|()| {
        let lone = trainer();
        let pool = TrainerProxy::new().pool(1).spawn().unwrap();
        let say = |text: &str| [&lone, &pool].map(|trainer| trainer.say(text).unwrap());
        say("unheard");
        install(|_| ());
        say("heard");
        assert_eq!(texts(), ["[Trainer]: heard", "[Trainer-0]: heard"]);

        for level in [LevelFilter::Trace, LevelFilter::Off, LevelFilter::Debug] {
            log::set_max_level(level);
            assert_eq!([&lone, &pool].map(|trainer| trainer.level().unwrap()), [level.as_str(); 2]);
        }
        lone.handle().restart().unwrap();
        assert_eq!(lone.level().unwrap(), "DEBUG");
    });
}

#[test]
fn a_call_that_is_running_follows_the_level_at_its_next_record() {
    isolated(|()| {
        install(|_| log::set_max_level(LevelFilter::Debug));
        let task = procworker::spawn((), |()| {
            eventually("the level rises", || {
                log::info!("still at it");
                log::log_enabled!(Level::Debug)
            })
        });
        task.unwrap().join().unwrap();
    });
}

#[test]
fn events_follow_a_subscriber_that_comes_after_the_spawn() {
    isolated(|()| {
        let trainer = trainer();
        trainer.trace().unwrap();
        let page = Page::default();
        let theirs = page.clone();
        let subscriber = tracing_subscriber::fmt().with_writer(move || theirs.clone()).finish();
        tracing::subscriber::set_global_default(subscriber).unwrap();
        trainer.trace().unwrap();
        assert_eq!(page.text().matches("done").count(), 1);
    });
}

#[test]
fn a_record_is_logged_before_the_reply_or_the_death_that_follows_it() {
    isolated(|()| {
        install(|_| std::thread::yield_now());
        let trainer = TrainerProxy::new().restart(Restart::on_crash()).spawn().unwrap();
        for round in 1..=200 {
            trainer.say("step").unwrap();
            assert_eq!(texts().len(), round);
        }
        trainer.say_and_die("last").unwrap_err();
        assert_eq!(texts()[200..], ["[Trainer]: last"]);
        trainer.say("back").unwrap();
        assert_eq!(texts()[201..], ["[Trainer]: back"]);
    });
}

#[test]
fn records_of_other_threads_come_unasked_and_tear_no_reply() {
    isolated(|()| {
        install(|_| ());
        let (trainer, bytes) = (trainer(), vec![7; 1 << 20]);
        trainer.chatter().unwrap();
        (0..10).for_each(|_| assert!(trainer.echo(bytes.clone()).unwrap() == bytes));
        trainer.chatter().unwrap();
        eventually("all are logged", || texts().len() == 4000);
    });
}

#[test]
fn a_flood_is_slowed_to_the_pace_of_the_logger_and_loses_nothing() {
    isolated(|()| {
        install(|_| std::thread::sleep(procworker_tests::ms(1)));
        trainer().flood(600, 50_000).unwrap();
        assert!(texts().iter().map(|text| number(text).unwrap()).eq(0..600));
    });
}

#[test]
fn time_that_a_worker_waits_for_a_slow_logger_does_not_count_against_it() {
    isolated(|()| {
        install(|_| std::thread::sleep(ms(30)));
        let trainer = trainer();
        trainer.with_timeout(ms(1500)).flood(90, 10_000).unwrap();
        assert_eq!(texts().len(), 90);
        trainer.send().flood(90, 10_000).detach();
        trainer.handle().shutdown(ms(1500)).unwrap();
        assert_eq!(texts().len(), 180);
    });
}

#[test]
fn an_endless_flood_times_out_however_slow_the_logger_is() {
    isolated(|()| {
        install(|_| std::thread::sleep(ms(100)));
        let error = trainer().with_timeout(ms(1500)).flood(usize::MAX, 10_000).unwrap_err();
        assert_eq!(error.kind(), procworker::ErrorKind::Timeout);
    });
}

#[test]
fn a_stuck_logger_stops_no_call_and_the_loss_is_told() {
    static GATE: Mutex<()> = Mutex::new(());
    isolated(|()| {
        install(|_| drop(GATE.lock()));
        let (closed, trainer) = (GATE.lock(), trainer());
        trainer.flood(600, 50_000).unwrap();
        drop(closed);
        eventually("the newest comes", || texts().last().and_then(|it| number(it)) == Some(599));
        let kept = texts().iter().filter_map(|text| number(text)).count();
        assert!(kept < 200);
        assert!(texts()[1].contains(&format!("dropped {} record", 600 - kept)), "{}", texts()[1]);
    });
}

#[test]
fn a_logger_that_panics_misses_only_that_record() {
    let parent = Task::new((), |()| {
        // The usual hook can take so long over a stack that the logger would count as stuck.
        std::panic::set_hook(Box::new(|_| ()));
        install(|text| assert!(!text.ends_with("bad")));
        let trainer = trainer();
        ["bad", "good"].into_iter().for_each(|text| trainer.say(text).unwrap());
        texts()
    });
    let texts = parent.spawn().unwrap().join().unwrap();
    assert_eq!(texts, ["[Trainer]: good"]);
}

#[test]
fn a_huge_record_is_cut_and_says_so() {
    isolated(|()| {
        install(|_| ());
        let task = Task::new((), |()| log::info!("{}", "x".repeat(3 << 20))).max_message(100);
        task.spawn().unwrap().join().unwrap();
        assert!(texts() == [format!("[task]: {}… (2621440 more bytes)", "x".repeat(512 << 10))]);
    });
}

#[test]
fn a_worker_can_install_its_own_logger() {
    isolated(|()| {
        install(|_| ());
        let task = Task::new((), |()| {
            install(|_| ());
            log::info!("mine");
            texts()
        });
        assert_eq!(task.forward_logs(false).spawn().unwrap().join().unwrap(), ["mine"]);
        assert_eq!(texts().len(), 0);
    });
}

#[test]
fn records_pass_through_a_worker_in_between_and_a_thread_logs_directly() {
    isolated(|()| {
        install(|_| ());
        procworker::spawn((), |()| trainer().say("deep").unwrap()).unwrap().join().unwrap();
        TrainerProxy::new().in_thread().spawn().unwrap().say("here").unwrap();
        assert_eq!(texts(), ["[task]: [Trainer]: deep", "here"]);
    });
}

#[cfg(unix)]
#[test]
fn a_fork_of_the_worker_leaves_the_transport_alone() {
    isolated(|()| {
        install(|_| ());
        let task = Task::new((), |()| {
            // SAFETY: the worker has one thread, and the fork ends without returning.
            unsafe {
                if libc::fork() == 0 {
                    log::info!(target: "fit", step = 3; "from the fork");
                    libc::_exit(0);
                }
                libc::wait(std::ptr::null_mut());
            }
            log::info!("from the worker");
        });
        let mut task = task.output(procworker::Output::Collect).spawn().unwrap();
        futures_lite::future::block_on(&mut task).unwrap();
        eventually("it is logged", || !texts().is_empty());
        assert_eq!(texts(), ["[task]: from the worker"]);
        assert_eq!(task.output()[0].text, "INFO fit: from the fork step=3");
    });
}

#[cfg(target_os = "linux")]
#[test]
fn forwarding_costs_no_descriptor_and_one_thread_for_all() {
    isolated(|()| {
        drop(trainer());
        install(|_| ());
        let (threads, descriptors) = (count("task"), count("fd"));
        let _trainers = [(); 4].map(|()| trainer());
        assert_eq!((count("task"), count("fd")), (threads + 1, descriptors + 4 * DESCRIPTORS));
    });
}

#[derive(Clone, Default)]
struct Page(Arc<Mutex<Vec<u8>>>);

impl Page {
    /// Has this thread's events written to a page.
    fn subscribe() -> (Self, tracing::subscriber::DefaultGuard) {
        let page = Self::default();
        let (theirs, subscriber) =
            (page.clone(), tracing_subscriber::fmt().with_ansi(false).without_time());
        let subscriber = subscriber.with_writer(move || theirs.clone()).finish();
        (page, tracing::subscriber::set_default(subscriber))
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap()).into()
    }
}

impl std::io::Write for Page {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn events_reach_the_spawning_threads_subscriber_with_their_fields_even_before_a_death() {
    isolated(|()| {
        let (page, _default) = Page::subscribe();
        let task = procworker::spawn((), |()| {
            assert!(!tracing::event_enabled!(tracing::Level::DEBUG));
            let _span = tracing::info_span!("epoch").entered();
            for step in [-1, 2] {
                tracing::warn!(target: "loss", step, size = 3u8, at = 0.5, ok = true, by = "me", all = ?[1], "is {}", 4);
            }
            procworker_tests::kill(std::process::id());
        });
        assert_eq!(Death::of(&task.unwrap().join().unwrap_err()), Some(Death::Kill));
        let rest = r#"size=3 at=0.5 ok=true by="me" all=[1] procworker="task""#;
        let expected = [-1, 2].map(|step| format!(" WARN loss: is 4 step={step} {rest}\n"));
        assert_eq!(page.text(), expected.concat());
    });
}

#[test]
fn events_appear_under_the_span_of_their_call_with_the_fields_of_the_workers_spans() {
    isolated(|()| {
        let page = Page::default();
        let (theirs, subscriber) = (page.clone(), tracing_subscriber::fmt().with_ansi(false));
        let subscriber = subscriber.without_time().with_target(false).with_level(false);
        let subscriber =
            subscriber.with_span_events(tracing_subscriber::fmt::format::FmtSpan::CLOSE);
        let _default = tracing::subscriber::set_default(
            subscriber.with_writer(move || theirs.clone()).finish(),
        );
        for (spec, name) in
            [(TrainerProxy::new(), "Trainer"), (TrainerProxy::new().pool(1), "Trainer-0")]
        {
            let trainer = spec.spawn().unwrap();
            let send =
                |id: u8| tracing::info_span!("request", id).in_scope(|| trainer.send().trace());
            let calls = [send(1), trainer.send().trace(), send(2)];
            let [first, second, left] = calls;
            left.detach();
            procworker::recv_all([first, second, trainer.send().say("")]).unwrap();
            eventually("both spans are closed", || page.text().matches("close").count() == 2);
            let event = format!("done step=2 loss=0.5 epoch=7 procworker=\"{name}\"");
            let expected =
                ["request{id=1}: ", "", "request{id=2}: "].map(|span| format!("{span}{event}"));
            assert!(
                page.text().lines().filter(|it| !it.contains("close")).eq(expected),
                "{}",
                page.text()
            );
            page.0.lock().unwrap().clear();
        }
    });
}

#[test]
fn a_stuck_subscriber_is_told_of_the_loss() {
    isolated(|()| {
        let (page, _default) = Page::subscribe();
        let stuck = page.0.lock();
        let task = procworker::spawn((), |()| {
            (0..300).for_each(|_| tracing::info!("{}", "x".repeat(50_000)))
        });
        task.unwrap().join().unwrap();
        drop(stuck);
        eventually("it is told", || page.text().contains("WARN procworker: procworker dropped 1"));
    });
}
