//! Measures procworker and its peers in turns, and writes `RESULTS.md` and the figures of `docs/performance.md`.

mod case;
mod cases;
mod figures;
mod floors;
mod mirror;
mod program;
mod report;
mod run;
mod steal;
mod target;
mod turns;
mod units;

use std::time::Instant;

use meter::Result;

/// The directory of this package.
const HOME: &str = env!("CARGO_MANIFEST_DIR");

const USAGE: &str = "\
usage: cargo run --release [-- [--no-peers] [NAME]...]

Without arguments, runs every case and writes RESULTS.md and docs/performance.md. With any, only prints.
  NAME        run the case of this name, or else all whose names contain it
  --no-peers  run only procworker and the floors
PYTHON names the interpreter for the Python peers (default: python3).
";

fn main() -> Result {
    let args: Vec<String> = std::env::args().skip(1).collect();
    if args == [cases::SERVE_FLAG] {
        cases::serve();
    }
    let mut cases = cases::all();
    if let [flag, case, contender] = &args[..]
        && flag == turns::TURN_FLAG
    {
        return turns::take_turn(&cases, case, contender);
    }
    if cfg!(debug_assertions) {
        return Err("a debug build measures nothing of use: add --release".into());
    }

    let known: Vec<String> = cases.iter().map(|case| case.name.clone()).collect();
    let selects = |filter: &String, name: &String| {
        if known.contains(filter) { name == filter } else { name.contains(filter) }
    };
    let (no_peers, filters): (Vec<_>, Vec<_>) = args.iter().partition(|arg| *arg == "--no-peers");
    if !filters.iter().all(|filter| known.iter().any(|name| selects(filter, name))) {
        eprintln!("{USAGE}\ncases: {}", known.join(" "));
        std::process::exit(2);
    }
    if !filters.is_empty() {
        cases.retain(|case| filters.iter().any(|filter| selects(filter, &case.name)));
    }
    if !no_peers.is_empty() {
        for case in &mut cases {
            case.contenders.retain(|contender| !contender.program.is_peer());
        }
    }

    turns::build(&cases)?;
    let start = Instant::now();
    let outcomes = run::run_all(&cases)?;
    eprintln!("measured in {:.0?}\n", start.elapsed());
    report::print(&outcomes);
    if args.is_empty() {
        report::write(&outcomes)?;
    }
    Ok(())
}
