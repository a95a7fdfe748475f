use procworker::worker;

#[worker]
pub trait Sim {
    fn step<A>(&mut self, action: A);
}

fn main() {}
