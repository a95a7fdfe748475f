//! Gives all messages that hold the same thing one descriptor for it.

use super::{Resource, flavor};
use crate::sync::lock;
use crate::sys::ProcessLocal;
use nix::libc;
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit};
use nix::sys::stat::fstat;
use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, Weak};

/// The descriptors that [`share`] has given out. It keeps none of them open.
#[derive(Default)]
struct Table {
    /// One that has no id, and is in no list. Mostly there is only one at a time, and that then costs no
    /// system call. So it is not held against the reserve, of which it can take only one.
    unlisted: Weak<Resource>,
    /// Each list has its newest last.
    lists: BTreeMap<Key, Vec<Weak<Resource>>>,
    /// How many more may be added before the closed ones are swept out.
    until_sweep: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Id(u64),
    /// A file can be opened many times, each with a position and flags of its own.
    File(libc::dev_t, libc::ino_t),
}

static TABLE: ProcessLocal<Mutex<Table>> = ProcessLocal::new();

/// How many openings of one file a descriptor is compared with, since each takes a system call.
const MOST_COMPARED: usize = 256;

/// Gives the descriptor that messages in this process have for the same thing, or else `resource`.
/// Things with the same `id` are the same. Without one the system is asked, where it can tell.
///
/// It fails rather than let messages take the last descriptors, which a restart needs.
pub(crate) fn share(resource: Resource, id: Option<u64>) -> io::Result<Arc<Resource>> {
    let key = match id {
        Some(id) => Key::Id(id),
        None => {
            let mut table = lock(TABLE.get());
            let Some(unlisted) = table.unlisted.upgrade() else {
                let resource = Arc::new(resource);
                table.unlisted = Arc::downgrade(&resource);
                return Ok(resource);
            };
            drop(table);
            if flavor::is_duplicate(&unlisted, &resource) {
                return Ok(unlisted);
            }
            fstat(&resource).map(|stat| Key::File(stat.st_dev, stat.st_ino))?
        }
    };
    // Closing a descriptor can block, so none is dropped under the lock.
    let known = lock(TABLE.get()).lists.get(&key).map_or(Vec::new(), |list| {
        list.iter()
            .rev()
            .filter(|known| known.strong_count() > 0)
            .take(MOST_COMPARED)
            .cloned()
            .collect()
    });
    let is_same = |other: &Arc<Resource>| id.is_some() || flavor::is_duplicate(other, &resource);
    if let Some(same) = known.iter().filter_map(Weak::upgrade).find(is_same) {
        return Ok(same);
    }
    // A new descriptor gets the lowest number that is free.
    let (limit, reserve) = limit_and_reserve();
    if resource.as_raw_fd() as usize >= limit - reserve && lock(TABLE.get()).sweep() >= reserve {
        return Err(io::Error::from_raw_os_error(libc::EMFILE));
    }
    let resource = Arc::new(resource);
    lock(TABLE.get()).insert(key, &resource);
    Ok(resource)
}

/// The limit on descriptors, and how many of them a backlog is to leave for other work.
pub(super) fn limit_and_reserve() -> (usize, usize) {
    let limit = getrlimit(RLIMIT_NOFILE).ok().and_then(|(soft, _)| usize::try_from(soft).ok());
    let limit = limit.unwrap_or(usize::MAX);
    (limit, (limit / 16).min(64))
}

impl Table {
    fn insert(&mut self, key: Key, resource: &Arc<Resource>) {
        if self.until_sweep == 0 {
            self.sweep();
        }
        self.until_sweep -= 1;
        self.lists.entry(key).or_default().push(Arc::downgrade(resource));
    }

    /// Forgets the descriptors that are closed, and counts the rest.
    fn sweep(&mut self) -> usize {
        self.lists.retain(|_, list| {
            list.retain(|known| known.strong_count() > 0);
            !list.is_empty()
        });
        let open = self.lists.values().map(Vec::len).sum();
        self.until_sweep = open + 16;
        open
    }
}
