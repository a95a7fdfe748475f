use procworker::worker;

#[worker]
pub struct Env {
    #[worker(get)]
    names: Vec<&'static str>,
}

#[worker]
impl Env {
    pub fn step(&self) {}
}

fn main() {}
