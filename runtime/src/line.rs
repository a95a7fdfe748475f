//! One line of a worker's captured output.

use crate::text::OneLine;
use serde::{Deserialize, Serialize};
use std::fmt;

/// A line that a worker printed. It displays as `[worker]: text`.
///
/// ```
/// use procworker::{Output, OutputStream, Task};
/// use std::time::Duration;
///
/// let task = Task::new((), |()| eprintln!("hi")).output(Output::Collect).spawn()?;
/// task.wait(Duration::MAX);
/// let line = &task.output()[0];
/// assert_eq!((line.stream, line.text.as_str()), (OutputStream::Stderr, "hi"));
/// assert_eq!(line.to_string(), "[task]: hi");
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Line {
    /// The name of the worker that printed it.
    pub worker: String,
    /// Where it was printed.
    pub stream: OutputStream,
    /// The line without its `\n` or `\r`. Bytes that are not UTF-8 are replaced. A line of more than
    /// 1 MiB comes as several.
    pub text: String,
}

/// The stream that a [`Line`] was printed to.
///
/// ```
/// use procworker::{Output, OutputStream, Task};
///
/// let task = Task::new((), |()| { println!("42"); eprintln!("slow") }).output(Output::Collect).spawn()?;
/// task.wait(std::time::Duration::MAX);
/// let warnings = task.output().into_iter().filter(|line| line.stream == OutputStream::Stderr);
/// assert!(warnings.map(|line| line.text).eq(["slow"]));
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum OutputStream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]: {}", OneLine(&self.worker), self.text)
    }
}
