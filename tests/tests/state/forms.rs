//! The ways in which `save` and `restore` can be written.

use crate::account::*;
use procworker::ErrorKind::*;
use procworker::{Message, Shared, Spec, worker};
use serde_json::{Value, json};
use std::rc::Rc;

/// It is not a `Message`, and need not be.
struct Refusal(Rc<str>);

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

#[worker]
trait Journal {
    fn write(&mut self, line: &str) -> usize;
    #[worker(read_only)]
    fn trip(&self) {
        panic!("tripped")
    }
    #[worker(save)]
    fn lines(&self) -> &[String];
    #[worker(restore)]
    async fn load(&mut self, lines: &[String]) -> Result<(), Refusal>;
}

impl Journal for Vec<String> {
    fn write(&mut self, line: &str) -> usize {
        self.push(line.into());
        self.len()
    }

    fn lines(&self) -> &[String] {
        self
    }

    async fn load(&mut self, lines: &[String]) -> Result<(), Refusal> {
        if lines.iter().any(String::is_empty) {
            return Err(Refusal("a line is empty".into()));
        }
        *self = lines.into();
        Ok(())
    }
}

#[test]
fn a_traits_hooks_may_borrow_and_be_async_and_are_methods_of_its_proxy_too() {
    let journal = JournalProxy::from_fn((), |()| Vec::new()).restart(FRAGILE).spawn().unwrap();
    journal.load(&["first".into()]).unwrap();
    assert_says(
        &expect_outcome(journal.load(&[String::new()]), Failed, (true, false)),
        "a line is empty",
    );
    journal.write("second").unwrap();
    expect_outcome(journal.trip(), Panicked, (true, false));
    assert_eq!(journal.lines().unwrap(), ["first", "second"]);
}

#[worker]
struct Slot<T>(T);

#[worker(codec = "self-describing")]
impl<T: Message> Slot<T> {
    pub fn replace(&mut self, value: T, is_fatal: bool) -> T {
        let before = std::mem::replace(&mut self.0, value);
        assert!(!is_fatal);
        before
    }

    #[worker(save, flatten)]
    fn save(&mut self) -> std::io::Result<&T> {
        Ok(&self.0)
    }

    #[worker(restore, skip)]
    pub fn restore(&mut self, value: T) {
        self.0 = value;
    }
}

fn survivor<T: Message>(values: [T; 4]) -> T {
    let [first, second, fatal, last] = values;
    let slot = Spec::from_fn(first, Slot).restart(FRAGILE).spawn().unwrap();
    slot.replace(second, false).unwrap();
    expect_outcome(slot.replace(fatal, true), Panicked, (true, false));
    slot.replace(last, false).unwrap()
}

#[test]
fn a_state_can_be_any_message() {
    assert_eq!(survivor::<Value>([0, 1, 2, 3].map(|n| json!({ "n": [n] }))), json!({ "n": [1] }));
    assert!(survivor([0, 1, 2, 3].map(|n| vec![n as f32; 1 << 20])) == vec![1.0; 1 << 20]);
    let buffers = [0, 1, 2, 3].map(|n| Shared::<u8>::zeroed(n + 1).unwrap());
    assert_eq!(survivor(buffers).len(), 2);
}

#[worker]
trait Gauge {
    fn raise(&mut self, is_fatal: bool) -> u8;
    #[worker(save, read_only)]
    fn save(&self) -> u8
    where
        Self: Sized;
    #[worker(restore)]
    fn restore(&mut self, level: u8)
    where
        Self: Sized;
}

impl Gauge for u8 {
    fn raise(&mut self, is_fatal: bool) -> u8 {
        *self += 1;
        assert!(!is_fatal);
        *self
    }

    fn save(&self) -> u8 {
        *self
    }

    fn restore(&mut self, level: u8) {
        *self = level;
    }
}

#[test]
fn a_traits_hooks_can_stay_off_its_proxy() {
    let gauge = GaugeProxy::from_fn(0u8, |level| level).restart(FRAGILE).spawn().unwrap();
    assert_eq!(
        [false, true, false].map(|is_fatal| gauge.raise(is_fatal).ok()),
        [Some(1), None, Some(2)]
    );
}
