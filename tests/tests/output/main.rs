//! What workers and tasks print and log.

mod errors;
mod floods;
mod libtest;
mod lines;
mod logs;
mod modes;
mod printer;
