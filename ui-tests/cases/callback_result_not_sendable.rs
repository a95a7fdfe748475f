use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn each(&self, _visit: impl Fn(u8) -> std::io::Result<()>) {}
}

fn main() {}
