use procworker::worker;

#[worker]
pub struct Stack<T>(Vec<T>);

#[worker]
impl<T> Stack<T> {
    pub fn sort(&mut self)
    where
        T: Ord,
    {
        self.0.sort();
    }
}

fn main() {}
