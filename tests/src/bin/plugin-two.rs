//! A later build of `plugin-one`, from a trait that has changed.

use procworker::{Shared, worker};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Style {
    width: i64,
    #[serde(default)]
    tabs: bool,
}

#[worker]
trait Editor {
    fn undo(&mut self);
    #[worker(restore)]
    fn load(&mut self, lines: Vec<String>);
    #[worker(save)]
    fn store(&self) -> Vec<String>;
    #[worker(read_only)]
    fn indent(&self, style: Style) -> String;
    fn add(&mut self, line: String) -> i64;
    #[worker(read_only)]
    fn version(&self) -> u64;
    fn say(&self, text: u32);
    fn export(
        &self,
        to: procworker::Fd<std::io::PipeWriter>,
        sizes: Shared<f32>,
        lines: procworker::Sender<String>,
    );
}

struct Fancy(Vec<String>);

impl Editor for Fancy {
    fn undo(&mut self) {
        self.0.pop();
    }

    fn load(&mut self, lines: Vec<String>) {
        self.0 = lines;
    }

    fn store(&self) -> Vec<String> {
        self.0.clone()
    }

    fn indent(&self, style: Style) -> String {
        if style.tabs { "\t" } else { "." }.repeat(style.width as usize)
    }

    fn add(&mut self, line: String) -> i64 {
        self.0.push(line);
        self.0.len() as i64
    }

    fn version(&self) -> u64 {
        2
    }

    fn say(&self, _: u32) {}

    fn export(
        &self,
        _: procworker::Fd<std::io::PipeWriter>,
        _: Shared<f32>,
        _: procworker::Sender<String>,
    ) {
    }
}

fn main() {
    procworker::serve(|first: String| EditorProxy::from_fn(vec![first], Fancy))
}
