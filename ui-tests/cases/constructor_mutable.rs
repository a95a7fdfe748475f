use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn load(_log: &mut String) -> Self {
        Self
    }
}

fn main() {}
