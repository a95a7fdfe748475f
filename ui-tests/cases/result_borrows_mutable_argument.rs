use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn read<'a>(&self, into: &'a mut [u8]) -> &'a [u8] {
        into
    }
}

fn main() {}
