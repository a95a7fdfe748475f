//! Functions in child processes.

mod endings;
mod running;

fn double(number: u32) -> u32 {
    number * 2
}
