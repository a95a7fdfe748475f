//! The name of a node.

use serde::{Deserialize, Serialize};
use std::fmt;

/// A node's name, which is unique across all groups. It displays as `node-1@5f3a…`.
///
/// ```
/// use procworker::net::Parallel;
///
/// let run_a_group = || Parallel::new(1).run((), |node, ()| node.id()).unwrap()[0];
/// let one = run_a_group();
/// let other = run_a_group();
/// assert_eq!((one.index(), other.index()), (0, 0));
/// assert_ne!(one, other);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId {
    pub(super) group: u64,
    pub(super) index: usize,
}

impl NodeId {
    /// The node's place in its own group: 0, 1, 2 and so on.
    #[must_use]
    pub fn index(self) -> usize {
        self.index
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node-{}@{:016x}", self.index, self.group)
    }
}
