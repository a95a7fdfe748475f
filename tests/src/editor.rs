//! The trait that `tests/programs` calls, and that the program `plugin-one` serves.
#![allow(
    missing_docs,
    missing_debug_implementations,
    reason = "the tests show what each part does"
)]

use procworker::{Fd, Func, Sender, Shared, worker};
use serde::{Deserialize, Serialize};
use std::io::PipeWriter;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Style {
    pub width: u8,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Failure {
    Panic,
    Segfault,
    Hang,
}

#[worker]
pub struct Cursor(pub u32);

#[worker]
impl Cursor {
    pub fn advance(&mut self, by: u32) -> u32 {
        self.0 += by;
        self.0
    }
}

#[worker]
pub trait Editor {
    #[worker(read_only)]
    fn version(&self) -> u8;
    fn add(&mut self, line: &str) -> u32;
    #[worker(read_only)]
    fn indent(&self, style: Style) -> String;
    /// The program's arguments, and the names of its variables.
    fn surroundings(&self) -> (Vec<String>, Vec<String>);
    fn lines(&self) -> Box<dyn Iterator<Item = String> + '_>;
    fn visit(&self, longest: &mut String, visit: &mut dyn FnMut(&str));
    fn cursor(&self) -> CursorProxy;
    fn export(&self, to: Fd<PipeWriter>, sizes: Shared<u32>, lines: Sender<String>);
    fn subscribe(&self, styles: Sender<Style>);
    fn apply(&self, function: Func<u8, u8>) -> u8;
    /// Sends a `Func` to a worker of the program's own.
    fn delegate(&self) -> u8;
    fn say(&self, text: &str);
    fn fail(&self, how: Failure);
    #[worker(save)]
    fn save(&self) -> Vec<String>;
    #[worker(restore)]
    fn restore(&mut self, lines: Vec<String>);
}
