//! `log` records and `tracing` events on their way to the parent. A logger is global, so each test
//! is a process of its own.

mod events;
mod floods;
mod logger;
mod records;
mod trainer;
