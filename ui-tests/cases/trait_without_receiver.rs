use procworker::worker;

#[worker]
pub trait Sim {
    fn new() -> Self;
    fn reset(&mut self);
}

fn main() {}
