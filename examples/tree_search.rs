//! Searches a game that cannot save itself, by forking its worker at each turn.
//!
//! The game is a coroutine of Lua 5.1, a C library. Its state lies in the coroutine's stack and in the C
//! library's random numbers, where no script can reach it.

mod interpreter;

use interpreter::Interpreter;
use procworker::{Result, recv_all, worker};

const GAME: &str = "
    math.randomseed(7)
    turn = coroutine.wrap(function(move)
        local gold, strength = 0, 3
        while true do
            local luck = math.random(9)
            if move == 'rest' then strength = strength + 2
            elseif move == 'dig' then gold, strength = gold + math.min(luck, strength), math.max(strength - 1, 0)
            elseif luck <= strength then gold = gold * 2
            else gold = math.floor(gold / 2) end
            move = coroutine.yield(gold)
        end
    end)";
const MOVES: [&str; 3] = ["dig", "rest", "fight"];
const TURNS: usize = 12;

#[worker]
struct Cave(Interpreter);

#[worker]
impl Cave {
    pub fn new() -> Result<Self, String> {
        let lua = Interpreter::new();
        lua.run(GAME)?;
        Ok(Self(lua))
    }

    /// Gives the gold after this move.
    #[worker(flatten)]
    pub fn play(&mut self, choice: &str) -> Result<u32, Box<dyn std::error::Error>> {
        Ok(self.0.run(&format!("return turn('{choice}')"))?.parse()?)
    }
}

/// One way to have played so far.
struct Line {
    cave: CaveProxy,
    moves: Vec<&'static str>,
    gold: u32,
}

/// Tries every move from each line, and keeps the `width` richest for the next turn.
fn search(width: usize) -> Result<Line> {
    let mut lines = vec![Line { cave: CaveProxy::new().spawn()?, moves: Vec::new(), gold: 0 }];
    for _ in 0..TURNS {
        let mut next = Vec::new();
        for line in lines {
            let branches = recv_all(MOVES.map(|_| line.cave.handle().fork()))?;
            for (cave, choice) in branches.into_iter().zip(MOVES) {
                let gold = cave.play(choice)?;
                let mut moves = line.moves.clone();
                moves.push(choice);
                next.push(Line { cave, moves, gold });
            }
        }
        next.sort_by_key(|line| std::cmp::Reverse(line.gold));
        next.truncate(width);
        lines = next;
    }
    Ok(lines.swap_remove(0))
}

fn main() -> Result<()> {
    if cfg!(not(target_os = "linux")) {
        println!("Only Linux can fork a worker.");
        return Ok(());
    }
    for width in [1, 4, 32] {
        let best = search(width)?;
        println!("keeping {width:2} lines: {:4} gold by {}", best.gold, best.moves.join(" "));

        // A new game that is played in the same way ends in the same way.
        let replay = CaveProxy::new().spawn()?;
        let golds = recv_all(best.moves.iter().map(|choice| replay.send().play(choice)))?;
        assert_eq!(golds.last(), Some(&best.gold));
    }
    Ok(())
}
