//! A worker for each codec, which sends back what it is sent.

use procworker::{Message, Spec, worker};

#[worker]
pub struct Compact<T: Message>(pub Option<T>);

#[worker]
impl<T: Message> Compact<T> {
    pub fn echo(&self, value: T) -> T {
        value
    }
    pub fn take(&mut self) -> Option<T> {
        self.0.take()
    }
}

#[worker]
pub struct Described<T: Message>(pub Option<T>);

#[worker(codec = "self-describing")]
impl<T: Message> Described<T> {
    pub fn echo(&self, value: T) -> T {
        value
    }
    pub fn take(&mut self) -> Option<T> {
        self.0.take()
    }
}

pub fn compact<T: Message>() -> CompactProxy<T> {
    Spec::from_fn((), |()| Compact(None)).spawn().unwrap()
}

pub fn described<T: Message>() -> DescribedProxy<T> {
    Spec::from_fn((), |()| Described(None)).spawn().unwrap()
}

#[track_caller]
pub fn assert_both_carry<T: Message + Clone + PartialEq>(value: T) {
    assert!(compact().echo(value.clone()).unwrap() == value, "compact");
    assert!(described().echo(value.clone()).unwrap() == value, "self-describing");
}
