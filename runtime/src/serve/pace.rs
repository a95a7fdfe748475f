//! When a method that streams makes its items.

/// When a method that streams makes its items. The macro chooses it from the method's signature.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    /// Each item is made when the reader asks for it, since to make one may use it up.
    OnDemand,
    /// Items are made before the reader asks, until the stream's window is full.
    Ahead,
}
