use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub unsafe fn poke(&self, _address: usize) {}
}

fn main() {}
