//! Streams that are read in every way, and holders of a proxy that die in the middle of one.

use crate::victim::{Act, VictimProxy};
use futures_lite::stream;
use procworker::{ErrorKind, Items, Result};
use procworker_tests::*;
use serde::{Deserialize, Serialize};

/// The items of one stream.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Series {
    pub len: usize,
    size: usize,
}

impl Series {
    /// Now and then it is larger than the window.
    pub fn choose(random: &mut fastrand::Rng) -> Self {
        let size = if random.u8(..8) == 0 { 400_000 } else { 100 };
        Self { len: random.usize(..40), size: random.usize(..size) }
    }

    pub fn item(self, id: usize, index: usize) -> Vec<u8> {
        vec![(id + index) as u8; self.size + index]
    }

    /// Checks each item, and tells how the stream ended, or `None` if it was dropped before that.
    pub fn read(
        self,
        (id, act): (usize, Act),
        items: Items<Vec<u8>>,
        random: &mut fastrand::Rng,
    ) -> Option<Result<()>> {
        let mut items: Box<dyn Iterator<Item = _>> = match random.bool() {
            true => Box::new(items),
            false => Box::new(stream::block_on(items.into_stream())),
        };
        let drop_at = random.usize(..=4 * self.len);
        for index in 0.. {
            if index == drop_at && act != Act::Hang {
                break;
            }
            match items.next() {
                Some(Ok(item)) => assert!(item == self.item(id, index), "{id}: item {index}"),
                Some(Err(error)) => {
                    // On a loaded machine any item can overrun.
                    let may_be_early = error.kind() == ErrorKind::Timeout;
                    assert!(index == self.len || may_be_early, "{id} lost items: {error}");
                    assert!(items.next().is_none(), "{id} went on after {error}");
                    return Some(Err(error));
                }
                None => {
                    assert_eq!((index, act), (self.len, Act::Echo), "{id} ended in silence");
                    return Some(Ok(()));
                }
            }
        }
        None
    }
}

/// Gives the proxy to a process that is killed once it has taken `count` items of a stream.
pub fn lend_to_the_doomed(proxy: &VictimProxy, count: usize) {
    let holder = procworker::spawn((proxy.clone(), count), |(proxy, count)| {
        let mut items = proxy.flood();
        items.iter_mut().flatten().take(count).for_each(drop);
        kill(std::process::id());
    });
    let error = holder.unwrap().join().unwrap_err();
    assert_eq!(Death::of(&error), Some(Death::Kill), "{error}");
}
