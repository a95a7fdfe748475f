//! A directory for a test's files, and commands that run in one.

use std::fs::{self};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A directory that is removed when the test ends.
pub struct Scratch(pub PathBuf);

impl Scratch {
    pub fn new() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("net-test-{}-{}", std::process::id(), COUNT.fetch_add(1, Relaxed));
        let path = std::env::temp_dir().join(name);
        fs::create_dir(&path).unwrap();
        Self(path)
    }

    pub fn diary(&self) -> PathBuf {
        self.0.join("diary")
    }

    pub fn read_diary(&self) -> String {
        fs::read_to_string(self.diary()).unwrap_or_default()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}

/// Runs a command line whose words hold no spaces, and gives what it prints.
#[track_caller]
pub fn run(directory: &Path, line: &str) -> String {
    run_words(directory, line.split_whitespace())
}

#[track_caller]
pub fn run_words<'a>(directory: &Path, words: impl Iterator<Item = &'a str>) -> String {
    let words: Vec<_> = words.collect();
    let output = Command::new(words[0]).args(&words[1..]).current_dir(directory).output().unwrap();
    assert!(output.status.success(), "{words:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
