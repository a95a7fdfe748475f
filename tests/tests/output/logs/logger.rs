//! A logger that keeps what it is given.

use log::{Level, LevelFilter};
use std::sync::Mutex;

#[derive(Debug, PartialEq)]
pub struct Seen {
    pub level: Level,
    pub target: String,
    pub file: Option<String>,
    pub text: String,
}

pub static SEEN: Mutex<Vec<Seen>> = Mutex::new(Vec::new());

/// It calls its function before it keeps a record.
struct Logger(fn(&str));

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let text = record.args().to_string();
        let file = record.file().map(Into::into);
        self.0(&text);
        let seen = Seen { level: record.level(), target: record.target().into(), file, text };
        SEEN.lock().unwrap().push(seen);
    }

    fn flush(&self) {}
}

pub fn install(before: fn(&str)) {
    log::set_logger(Box::leak(Box::new(Logger(before)))).unwrap();
    log::set_max_level(LevelFilter::Info);
}

pub fn texts() -> Vec<String> {
    SEEN.lock().unwrap().iter().map(|seen| seen.text.clone()).collect()
}
