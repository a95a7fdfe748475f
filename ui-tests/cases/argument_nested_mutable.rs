use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn fill(&self, _buffer: Option<&mut Vec<u8>>) {}
}

fn main() {}
