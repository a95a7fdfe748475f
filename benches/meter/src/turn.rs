//! What one turn measured, and the line of numbers that carries it to the harness.

use std::error::Error;
use std::fmt;
use std::str::FromStr;

/// The figures of one turn, in nanoseconds and bytes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Turn {
    /// Mean wall time of an operation.
    pub time: f64,
    /// Mean CPU time of an operation, over the contender and its children.
    pub cpu: f64,
    /// The most memory in use, or 0 where memory is not measured.
    pub peak: f64,
    /// Memory still in use afterwards, or 0 where memory is not measured.
    pub held: f64,
    /// Wall times of the operations that were timed alone.
    pub singles: Vec<f64>,
}

impl Turn {
    /// The cost of one call, where each operation made `calls` of them and timed none alone.
    pub fn per(self, calls: usize) -> Self {
        let calls = calls as f64;
        Self { time: self.time / calls, cpu: self.cpu / calls, singles: Vec::new(), ..self }
    }
}

impl fmt::Display for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {}", self.time, self.cpu, self.peak, self.held)?;
        for single in &self.singles {
            write!(f, " {single}")?;
        }
        Ok(())
    }
}

impl FromStr for Turn {
    type Err = Box<dyn Error>;

    fn from_str(line: &str) -> Result<Self, Self::Err> {
        let numbers: Result<Vec<f64>, _> = line.split_whitespace().map(str::parse).collect();
        match numbers.as_deref() {
            Ok(&[time, cpu, peak, held, ref singles @ ..]) => {
                Ok(Self { time, cpu, peak, held, singles: singles.to_vec() })
            }
            _ => Err(format!("expected the figures of a turn, got {line:?}").into()),
        }
    }
}
