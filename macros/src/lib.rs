//! The `#[worker]` attribute. Depend on `procworker`, which re-exports it.
