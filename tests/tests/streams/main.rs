//! Methods that stream, async methods, bounded channels, and proxies as messages.

mod asynchronous;
mod cancelling;
mod channels;
mod items;
mod other_calls;
mod pace;
mod proxies;
mod table;
