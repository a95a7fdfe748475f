use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn words(&self) -> impl Iterator<Item = &str> {
        "a b".split(' ')
    }
}

fn main() {}
