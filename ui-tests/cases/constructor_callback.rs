use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn load(_progress: impl Fn(u8)) -> Self {
        Self
    }
}

fn main() {}
