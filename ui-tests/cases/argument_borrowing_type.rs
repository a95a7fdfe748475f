use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn step(&self, _action: std::borrow::Cow<'_, str>) {}
}

fn main() {}
