use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn each<F>(&self, _visit: F)
    where
        F: Fn(u8) + Send,
    {
    }
}

fn main() {}
