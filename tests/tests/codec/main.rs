//! Serde's attributes and the codecs' limits, through real workers.

mod attributes;
mod echoes;
mod limits;
