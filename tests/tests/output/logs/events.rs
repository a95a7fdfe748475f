//! What the caller's subscriber gets of a worker's `tracing` events.

use super::trainer::*;
use procworker_tests::*;
use std::sync::{Arc, Mutex};

#[derive(Clone, Default)]
struct Page(Arc<Mutex<Vec<u8>>>);

impl Page {
    /// Has this thread's events written to a page.
    fn subscribe() -> (Self, tracing::subscriber::DefaultGuard) {
        let page = Self::default();
        let theirs = page.clone();
        let subscriber = tracing_subscriber::fmt().with_ansi(false).without_time();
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
        let theirs = page.clone();
        let subscriber = tracing_subscriber::fmt().with_ansi(false);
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
                page.text().lines().filter(|line| !line.contains("close")).eq(expected),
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
            for _ in 0..300 {
                tracing::info!("{}", "x".repeat(50_000));
            }
        });
        task.unwrap().join().unwrap();
        drop(stuck);
        eventually("it is told", || page.text().contains("WARN procworker: procworker dropped 1"));
    });
}
