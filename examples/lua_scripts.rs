//! Runs other people's scripts in Lua 5.1, a C library that they can crash or hang.
//!
//! Neither can be caught inside a process. In a worker, each costs one script and gets a report.

mod interpreter;

use interpreter::Interpreter;
use procworker::{Restart, worker};
use std::time::Duration;

#[worker]
struct Lua(Interpreter);

#[worker]
impl Lua {
    pub fn new() -> Self {
        Self(Interpreter::new())
    }

    /// Gives what the script returns, or Lua's own error.
    #[worker(flatten, timeout = "1s")]
    pub fn eval(&mut self, script: &str) -> Result<String, String> {
        self.0.run(script)
    }
}

const COUNT: &str = "runs = (runs or 0) + 1; return 'run ' .. runs";

const SCRIPTS: [&str; 7] = [
    COUNT,
    "return nil + 1",
    COUNT,
    // Lua 5.1 matches a pattern by recursion, and never checks how deep that goes.
    "return string.find(('a'):rep(1e6), ('a?'):rep(1e6))",
    COUNT,
    "while true do end",
    COUNT,
];

fn main() -> procworker::Result<()> {
    let policy = Restart::on_crash().limit(10, Duration::from_secs(60));
    let lua = LuaProxy::new().restart(policy).memory_limit(256 << 20).spawn()?;
    for script in SCRIPTS {
        println!("> {script}");
        match lua.eval(script) {
            Ok(value) => println!("{value}\n"),
            Err(error) if error.state_lost() => println!("{error:?}\n"),
            Err(error) => println!("{error}\n"),
        }
    }
    println!(
        "Lua was restarted {} times, and this program never went down.",
        lua.handle().restarts()
    );
    Ok(())
}
