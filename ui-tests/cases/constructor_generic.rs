use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn load(_path: impl AsRef<std::path::Path>) -> Self {
        Self
    }
}

fn main() {}
