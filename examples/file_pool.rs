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
    while let Some(byte) = text.next() {
        match byte {
            b'(' | b'[' | b'{' => depth = depth.max(1 + deepest(text)),
            b')' | b']' | b'}' => break,
            _ => {}
        }
    }
    depth
}

fn main() -> Result<(), Box<dyn Error>> {
    let sample = tempfile::tempdir()?;
    let directory = match env::args_os().nth(1) {
        Some(directory) => PathBuf::from(directory),
        None => {
            write_samples(sample.path())?;
            sample.path().to_owned()
        }
    };
    let files =
        list_files(&directory).map_err(|error| format!("{}: {error}", directory.display()))?;

    let cores = std::thread::available_parallelism()?.get();
    let pool = Supervisor::spawn(vec![ParserProxy::new(); cores])?;
    let bar = ProgressBar::new(files.len() as u64);
    let mut depths = Vec::new();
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

fn list_files(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_file() {
            files.push(path);
        }
    }
    Ok(files)
}

/// Writes ordinary files, and one that is nothing but opening brackets.
fn write_samples(directory: &Path) -> io::Result<()> {
    for index in 0..400 {
        let record = "[".repeat(index % 37) + "1.5, 2.5" + &"]".repeat(index % 37);
        fs::write(directory.join(format!("{index:03}.json")), record.repeat(4000))?;
    }
    fs::write(directory.join("bottomless.json"), "[".repeat(10_000_000))
}
