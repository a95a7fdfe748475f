//! Keeps the state of Lua 5.1, a C library, through a crash, a hang and a recycling.
//!
//! Each script changes the table `gold`. One that crashes or hangs is undone, and no other is lost.

mod interpreter;

use interpreter::Interpreter;
use procworker::{Recycle, Restart, worker};

#[worker]
struct Game(Interpreter);

#[worker]
impl Game {
    pub fn new() -> Result<Self, String> {
        let lua = Interpreter::new();
        lua.run("gold = { ada = 0, bob = 0 }")?;
        Ok(Self(lua))
    }

    #[worker(flatten, timeout = "1s")]
    pub fn play(&mut self, script: &str) -> Result<String, String> {
        self.0.run(script)
    }

    /// The state is a script that builds the table again.
    #[worker(save, flatten)]
    pub fn save(&self) -> Result<String, String> {
        self.0.run("return ('gold = { ada = %d, bob = %d }'):format(gold.ada, gold.bob)")
    }

    #[worker(restore)]
    fn restore(&mut self, script: &str) -> Result<(), String> {
        self.0.run(script).map(drop)
    }
}

const SCRIPTS: [&str; 6] = [
    "gold.ada = gold.ada + 10",
    // Lua 5.1 matches a pattern by recursion, and never checks how deep that goes.
    "gold.ada = 0; string.find(('a'):rep(1e6), ('a?'):rep(1e6))",
    "gold.bob = gold.bob + 5",
    "while true do gold.bob = gold.bob + 1 end",
    "gold.ada = gold.ada + 1",
    "gold.bob = gold.bob + 1",
];

fn main() -> procworker::Result<()> {
    let spec = GameProxy::new().restart(Restart::on_crash()).standby();
    let game = spec.recycle(Recycle::new().after_calls(3)).spawn()?;
    for script in SCRIPTS {
        println!("> {script}");
        if let Err(error) = game.play(script) {
            assert!(!error.state_lost());
            println!("  {error}");
        }
        println!("  {}, after {} restarts", game.save()?, game.handle().restarts());
    }
    assert_eq!(game.save()?, "gold = { ada = 11, bob = 6 }");
    Ok(())
}
