//! Measures how deeply each file of a directory nests its brackets, in a pool of processes.
//!
//! The parser is recursive, so a file that nests deeply enough overflows its stack, which no Rust
//! program can catch. Here that costs only the one file. Give it a directory, or none for a sample.

use indicatif::{ProgressBar, ProgressIterator};
use procworker::{Supervisor, worker};
use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

#[worker]
struct Parser;

#[worker]
impl Parser {
    pub fn new() -> Self {
        Self
    }

    #[worker(flatten)]
    pub fn depth(&self, path: &Path) -> io::Result<usize> {
        Ok(deepest(&mut fs::read(path)?.into_iter()))
    }
}

/// Reads up to the bracket that closes the present level.
fn deepest(text: &mut impl Iterator<Item = u8>) -> usize {
    let mut depth = 0;
    while let Some(byte) = text.next().filter(|byte| !b")]}".contains(byte)) {
        if b"([{".contains(&byte) {
            depth = depth.max(1 + deepest(text));
        }
    }
    depth
}

fn main() -> Result<(), Box<dyn Error>> {
    let sample = tempfile::tempdir()?;
    let directory =
        env::args_os().nth(1).map_or_else(|| fill(sample.path()), |dir| Ok(dir.into()))?;
    let entries =
        fs::read_dir(&directory).map_err(|error| format!("{}: {error}", directory.display()))?;
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|path| path.is_file());

    let pool =
        Supervisor::spawn(vec![ParserProxy::new(); std::thread::available_parallelism()?.get()])?;
    let (bar, mut depths) = (ProgressBar::new(files.len() as u64), Vec::new());
    let outcomes = pool.map_unordered(&files, |parser, path| parser.send().depth(path));
    for (index, outcome) in outcomes.progress_with(bar.clone()) {
        let name = files[index].strip_prefix(&directory)?.display();
        match outcome {
            Ok(depth) => depths.push((depth, name.to_string())),
            Err(error) => bar.suspend(|| println!("skipped {name}: {error}")),
        }
    }

    println!("parsed {} of {} files", depths.len(), files.len());
    if let Some((depth, name)) = depths.iter().max() {
        println!("the deepest is {name}, with {depth} levels");
    }
    Ok(())
}

/// Writes ordinary files, and one that is nothing but opening brackets.
fn fill(directory: &Path) -> io::Result<PathBuf> {
    for index in 0..400 {
        let record = "[".repeat(index % 37) + "1.5, 2.5" + &"]".repeat(index % 37);
        fs::write(directory.join(format!("{index:03}.json")), record.repeat(4000))?;
    }
    fs::write(directory.join("bottomless.json"), "[".repeat(10_000_000))?;
    Ok(directory.into())
}
