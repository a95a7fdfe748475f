use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn names(&self) -> std::ops::Range<&str> {
        "a".."z"
    }
}

fn main() {}
