//! Methods that stream, async methods, bounded channels, and proxies as messages.

mod asynchronous;
mod channels;
mod items;
mod proxies;
mod table;
