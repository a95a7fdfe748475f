//! What the caller's logger gets of a worker's `log` records, and when.

use super::logger::*;
use super::trainer::*;
use log::{Level, LevelFilter};
use procworker::{Fd, Restart, Task};
use procworker_tests::*;
use std::io::Write;
use std::sync::{Mutex, OnceLock, mpsc};

#[test]
fn a_record_keeps_its_level_target_and_place_and_is_filtered_in_the_child() {
    isolated(|()| {
        install(|_| ());
        let task = procworker::spawn((), |()| {
            log::warn!(target: "loss", "is {}", 3);
            log::debug!("{}", std::fmt::from_fn(|_| panic!("it was formatted")));
        });
        task.unwrap().join().unwrap();
        let target = "loss".into();
        let file = Some(file!().into());
        let text = "[task]: is 3".into();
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
        let trainer = trainer();
        let bytes = vec![7; 1 << 20];
        trainer.chatter().unwrap();
        for _ in 0..10 {
            assert!(trainer.echo(bytes.clone()).unwrap() == bytes);
        }
        trainer.chatter().unwrap();
        eventually("all are logged", || texts().len() == 4000);
    });
}

#[test]
fn a_logger_that_panics_misses_only_that_record() {
    let parent = Task::new((), |()| {
        // The usual hook can take so long over a stack that the logger would count as stuck.
        std::panic::set_hook(Box::new(|_| ()));
        install(|text| assert!(!text.ends_with("bad")));
        let trainer = trainer();
        for text in ["bad", "good"] {
            trainer.say(text).unwrap();
        }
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
        let threads = count("task");
        let descriptors = count("fd");
        let _trainers = [(); 4].map(|()| trainer());
        assert_eq!((count("task"), count("fd")), (threads + 1, descriptors + 4 * DESCRIPTORS));
    });
}

#[test]
fn a_record_that_nobody_waits_for_arrives_however_soon_it_follows_another() {
    static LOGGED: OnceLock<mpsc::Sender<()>> = OnceLock::new();
    isolated(|()| {
        let (sender, logged) = mpsc::channel();
        LOGGED.set(sender).unwrap();
        install(|_| LOGGED.get().unwrap().send(()).unwrap());
        let (pauses, mut ask) = std::io::pipe().unwrap();
        let trainer = trainer();
        trainer.log_on_demand(Fd(pauses)).unwrap();
        // The pauses end before, during and after the time for which the monitor polls.
        for pause in 0..=u8::MAX {
            ask.write_all(&[pause]).unwrap();
            logged.recv_timeout(PATIENCE).unwrap();
        }
    });
}
