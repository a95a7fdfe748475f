use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn load(&self, _progress: Option<&dyn Fn(u8)>) {}
}

fn main() {}
