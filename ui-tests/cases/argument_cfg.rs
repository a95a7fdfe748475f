use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn step(&self, #[cfg(unix)] _mode: u32) {}
}

fn main() {}
