use procworker::worker;

#[worker]
pub trait Sim {
    fn merge(&mut self, other: &Self);
}

fn main() {}
