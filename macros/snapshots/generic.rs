#[worker(crate = pw)]
struct Stack<T>(Vec<T>);

#[worker(crate = pw, codec = "self-describing")]
impl<T: Clone> Stack<T> {
    pub fn extend(&mut self, items: &[T]) {
        self.0.extend_from_slice(items);
    }

    #[cfg(unix)]
    #[worker(flatten, timeout = "1.5s")]
    pub(crate) fn save(&self, path: &Path) -> io::Result<()> {
        fs::write(path, self.0.len().to_string())
    }

    #[worker(skip)]
    pub fn top(&self) -> Option<&T> {
        self.0.last()
    }
}
