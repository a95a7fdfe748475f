//! iceoryx2: a publish-subscribe service each way, polled or woken by its events.

use std::io::{Read, Write, pipe};
use std::time::Duration;
use std::{hint, process};

use iceoryx2::port::{listener::Listener, notifier::Notifier};
use iceoryx2::port::{publisher::Publisher, subscriber::Subscriber};
use iceoryx2::prelude::*;
use meter::work::{self, Small};
use meter::{Result, Turn};

/// Ends the server, which must remove its own files from `/dev/shm`.
const STOP: Small = [-1.0; 4];

/// How one side learns that the other has sent.
#[derive(Clone, Copy)]
pub enum Waiting {
    Polling,
    Events,
}

struct Side {
    inbox: Subscriber<ipc::Service, Small, ()>,
    outbox: Publisher<ipc::Service, Small, ()>,
    events: Option<(Listener<ipc::Service>, Notifier<ipc::Service>)>,
    _node: Node<ipc::Service>,
}

impl Side {
    fn open(ours: &str, theirs: &str, waiting: Waiting) -> Result<Self> {
        let node = NodeBuilder::new().create::<ipc::Service>()?;
        let ours = ours.try_into()?;
        let theirs = theirs.try_into()?;
        let topic = |name| node.service_builder(name).publish_subscribe::<Small>().open_or_create();
        let event = |name| node.service_builder(name).event().open_or_create();
        let inbox = topic(&ours)?.subscriber_builder().create()?;
        let outbox = topic(&theirs)?.publisher_builder().create()?;
        let events = match waiting {
            Waiting::Polling => None,
            Waiting::Events => Some((
                event(&ours)?.listener_builder().create()?,
                event(&theirs)?.notifier_builder().create()?,
            )),
        };
        Ok(Self { inbox, outbox, events, _node: node })
    }

    fn send(&self, message: Small) -> Result {
        self.outbox.loan_uninit()?.write_payload(message).send()?;
        if let Some((_, notifier)) = &self.events {
            notifier.notify()?;
        }
        Ok(())
    }

    fn recv(&self) -> Result<Small> {
        loop {
            if let Some((listener, _)) = &self.events {
                listener.blocking_wait(|_| ())?;
            }
            match self.inbox.receive()? {
                Some(sample) => return Ok(*sample),
                None => hint::spin_loop(),
            }
        }
    }
}

pub fn small(waiting: Waiting, pause: Duration) -> Result<Turn> {
    set_log_level(LogLevel::Error);
    let [near, far] = ["near", "far"].map(|side| format!("benches/{}/{side}", process::id()));
    let (mut ready, mut say_ready) = pipe()?;
    let server = meter::fork(|| {
        let side = Side::open(&far, &near, waiting)?;
        say_ready.write_all(&[1])?;
        loop {
            match side.recv()? {
                STOP => return Ok(()),
                message => side.send(message)?,
            }
        }
    })?;
    drop(say_ready);
    ready.read_exact(&mut [0])?;

    let side = Side::open(&near, &far, waiting)?;
    let call = |message| side.send(message).and_then(|()| side.recv());
    let turn = meter::repeat_after(pause, work::small(call));
    side.send(STOP)?;
    server.join()?;
    turn
}
