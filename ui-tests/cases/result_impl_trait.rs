use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn label(&self) -> impl std::fmt::Display {
        9
    }
}

fn main() {}
