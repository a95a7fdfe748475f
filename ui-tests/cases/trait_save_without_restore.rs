use procworker::worker;

#[worker]
pub trait Sim {
    fn step(&mut self);
    #[worker(save)]
    fn save(&self) -> u64;
}

fn main() {}
