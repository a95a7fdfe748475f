//! The loans of one worker that its owner has made.

use crate::data::{Inbox, PacketQueue, WeakQueue};
use crate::error::Result;
use crate::serve::lending::OpenLoan;
use crate::service::Serial;
use crate::sync::lock;
use crate::sys::thread::{self, Role};
use crate::sys::{refused, unique_number};
use crate::wire::ObjectId;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;

/// The loans of one worker. Each sending of a proxy makes a loan, unless a spec or an unsent
/// message still has the entrance of an earlier loan of the same lot.
#[derive(Default)]
pub(crate) struct Loans {
    list: Mutex<Vec<Loan>>,
    /// A copy of the list's length, which the drop of each handle reads without the lock.
    len: AtomicUsize,
}

/// What is lent.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lot {
    Whole,
    Pin(Serial),
    Object(ObjectId),
}

/// What a holder needs of a loan: its id, and the queue through which it opens a session.
pub(crate) struct Offer {
    pub(crate) loan: u64,
    pub(crate) entrance: PacketQueue,
}

struct Loan {
    id: u64,
    lot: Lot,
    entrance: WeakQueue,
    /// The lender's end of the entrance.
    inlet: Weak<PacketQueue>,
    lender: JoinHandle<()>,
}

impl Loans {
    /// Offers a loan of `lot`. An earlier one is reused if this process still has its entrance.
    /// Otherwise a new one is made, whose thread runs `lend`.
    pub(crate) fn open(
        &self,
        lot: Lot,
        lend: impl FnOnce(Inbox) + Send + 'static,
    ) -> Result<Offer> {
        let mut list = lock(&self.list);
        list.retain(|loan| !loan.lender.is_finished());
        for loan in list.iter().filter(|loan| loan.lot == lot) {
            if let Some(entrance) = loan.entrance.upgrade() {
                return Ok(Offer { loan: loan.id, entrance });
            }
        }
        let [entrance, inlet] = PacketQueue::pair(None)?;
        let id = unique_number();
        let inbox = Inbox::new(inlet)?;
        let inlet = Arc::downgrade(inbox.queue());
        let open = OpenLoan::new(id);
        let lender = thread::spawn("procworker-lend", Role::Background, move || {
            lend(inbox);
            drop(open);
        });
        let lender = lender.map_err(refused("starting the thread that passes its calls on"))?;
        list.push(Loan { id, lot, entrance: entrance.downgrade(), inlet, lender });
        self.len.store(list.len(), SeqCst);
        Ok(Offer { loan: id, entrance })
    }

    /// How many loans there are. It may still count some that have ended.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len.load(SeqCst)
    }

    /// Waits until the loans that have no holder left have let go of the worker.
    pub(crate) fn collect(&self) {
        let mut list = lock(&self.list);
        let is_over = |loan: &mut Loan| loan.inlet.upgrade().is_none_or(|inlet| inlet.is_closed());
        let over = Vec::from_iter(list.extract_if(.., is_over));
        self.len.store(list.len(), SeqCst);
        drop(list);
        for loan in over {
            let _ = loan.lender.join();
        }
    }
}
