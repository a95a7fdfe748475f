//! A `Sealed` between ordinary workers, on every platform.

use procworker::{ErrorKind, Sealed, worker};
use procworker_tests::*;

#[worker]
struct Keeper(Sealed<u32>);

#[worker]
impl Keeper {
    pub fn new(buffer: Sealed<u32>) -> Self {
        Self(buffer)
    }
    pub fn swap(&mut self, buffer: Sealed<u32>) -> Sealed<u32> {
        std::mem::replace(&mut self.0, buffer)
    }
    pub fn doubled(&self) -> Sealed<u32> {
        Sealed::from_slice(&Vec::from_iter(self.0.iter().map(|value| value * 2))).unwrap()
    }
    pub fn scribble(&self) {
        // SAFETY: none. The test is that the system stops this write.
        unsafe { self.0.as_ptr().cast_mut().write_volatile(9) }
    }
}

#[test]
fn it_crosses_both_ways_and_outlives_its_maker() {
    for len in [0, 1, 1023, 1025, 1 << 20] {
        let values = Vec::from_iter(0..len);
        let spec = KeeperProxy::new(Sealed::from_slice(&values).unwrap());
        for spec in [spec.clone(), spec.in_thread()] {
            let keeper = spec.spawn().unwrap();
            let doubled = keeper.doubled().unwrap();
            assert!(*keeper.swap(doubled.clone()).unwrap() == values);
            drop(keeper);
            assert!(doubled.iter().copied().eq(values.iter().map(|value| value * 2)));
        }
    }
}

#[test]
fn a_stray_write_kills_the_writer_and_changes_nothing() {
    let buffer = Sealed::from_slice(&[1, 2, 3]).unwrap();
    let keeper = KeeperProxy::new(buffer.clone()).spawn().unwrap();
    assert_eq!(keeper.scribble().unwrap_err().kind(), ErrorKind::Died);
    assert_eq!(*buffer, [1, 2, 3]);
}

#[test]
fn an_element_needs_a_size() {
    expect(Sealed::from_slice(&[(); 3]), ErrorKind::Config, "needs a size");
}
