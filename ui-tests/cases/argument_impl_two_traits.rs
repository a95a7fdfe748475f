use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn step(&self, _action: impl AsRef<str> + Default) {}
}

fn main() {}
