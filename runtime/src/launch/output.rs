//! Where a worker's output goes.

/// What becomes of a worker's stdout and stderr.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Output {
    /// It goes where the parent's goes.
    #[default]
    Inherit,
    /// It is thrown away.
    Discard,
}
