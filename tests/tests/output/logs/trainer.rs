//! The worker that logs.

use procworker::{Fd, worker};
use std::io::{BufReader, PipeReader, Read};
use std::time::Duration;

#[worker]
pub struct Trainer;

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
        for number in 0..count {
            log::info!("{number}{padding}");
        }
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

    /// Logs a record for each byte that it reads, with no call running. The byte is a pause.
    pub fn log_on_demand(&self, pauses: Fd<PipeReader>) {
        std::thread::spawn(move || {
            for pause in BufReader::new(pauses.0).bytes() {
                std::thread::sleep(Duration::from_micros(16) * pause.unwrap().into());
                log::info!("asked for");
            }
        });
    }

    pub fn echo(&self, bytes: Vec<u8>) -> Vec<u8> {
        bytes
    }
}

pub fn trainer() -> TrainerProxy {
    TrainerProxy::new().spawn().unwrap()
}
