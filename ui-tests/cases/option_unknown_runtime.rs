use procworker::worker;

#[worker]
pub struct Env;

#[worker(runtime = "smol")]
impl Env {
    pub async fn step(&self) {}
}

fn main() {}
