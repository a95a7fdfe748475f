use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn shout(&self, _text: &mut str) {}
}

fn main() {}
