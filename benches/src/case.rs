//! Describes a case: one piece of work, who does it, and the targets that it is held to.

use std::process::Command;

use meter::{Result, Turn};

pub use crate::figures::OURS;
use crate::program::Program;
use crate::target::Target;

pub struct Case {
    /// What the filter on the command line matches.
    pub name: String,
    pub title: String,
    pub contenders: Vec<Contender>,
    pub targets: Vec<Target>,
    pub turns: usize,
    pub cores: Cores,
    pub charted: bool,
    /// Whether its first target stands in `docs/performance.md`.
    pub is_headline: bool,
}

pub struct Contender {
    pub name: String,
    pub program: Program,
    /// A program that it runs, without which it is skipped.
    pub tool: Option<&'static str>,
}

impl Contender {
    /// What it needs and this machine does not have.
    pub fn lack(&self) -> Option<String> {
        let is_missing = |tool: &&str| Command::new(tool).arg("--version").output().is_err();
        let missing = self.tool.filter(is_missing).map(|tool| format!("`{tool}` is not installed"));
        missing.or_else(|| self.program.lack())
    }
}

/// How much of the machine the contenders get.
#[derive(Clone, Copy, PartialEq)]
pub enum Cores {
    All,
    One,
    /// All, but another program spins on each.
    Busy,
}

impl Case {
    pub fn new(name: impl Into<String>, title: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            title: title.into(),
            contenders: Vec::new(),
            targets: Vec::new(),
            turns: 7,
            cores: Cores::All,
            charted: false,
            is_headline: false,
        }
    }

    /// Adds a contender that `turn` sets up and measures, in a fresh process each time.
    pub fn contender(self, name: &str, turn: impl Fn() -> Result<Turn> + 'static) -> Self {
        self.program(name, Program::Harness(Box::new(turn)))
    }

    /// Adds a contender that lives in another program.
    pub fn program(mut self, name: &str, program: Program) -> Self {
        self.contenders.push(Contender { name: name.to_owned(), program, tool: None });
        self
    }

    /// Has the latest contender skipped if `tool` is not installed.
    pub fn needing(mut self, tool: &'static str) -> Self {
        self.contenders.last_mut().expect("it follows a contender").tool = Some(tool);
        self
    }

    pub fn target(mut self, target: Target) -> Self {
        self.targets.push(target);
        self
    }

    pub fn turns(self, turns: usize) -> Self {
        Self { turns, ..self }
    }

    pub fn cores(self, cores: Cores) -> Self {
        Self { cores, ..self }
    }

    pub fn headline(self, is_headline: bool) -> Self {
        Self { is_headline, ..self }
    }

    pub fn charted(self, charted: bool) -> Self {
        Self { charted, ..self }
    }
}
