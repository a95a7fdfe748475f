use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn cells(&mut self) -> &mut [u8] {
        &mut []
    }
}

fn main() {}
