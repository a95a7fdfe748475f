use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn each(&self, _rename: impl Fn(&str) -> &str) {}
}

fn main() {}
