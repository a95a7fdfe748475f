use procworker::worker;

#[worker]
pub trait Sim {
    type Action;
    fn reset(&mut self);
}

fn main() {}
