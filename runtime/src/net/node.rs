//! The handle through which a node's function uses the bus.

use super::bus::{Bus, NodeStage};
use super::node_id::NodeId;
use super::parcel::{LARGEST_MESSAGE, check_portable};
use crate::wire::{self, Codec};
use crate::{Error, ErrorKind, Message, Result};
use serde::Serialize;
use std::fmt;
use std::sync::Arc;

/// One node of a [`Parallel`](super::Parallel) group. Its clones are the same node.
///
/// ```
/// use procworker::net::{Node, NodeId, Parallel};
///
/// let heard = Parallel::new(2).run((), |node: Node, ()| {
///     let (sender, inbox) = std::sync::mpsc::channel();
///     node.register("greet", move |_: NodeId, text: String| sender.send(text).unwrap());
///     node.ready().unwrap();
///     node.broadcast("greet", &format!("hello from {}", node.id().index())).unwrap();
///     inbox.recv().unwrap()
/// })?;
/// assert_eq!(heard, ["hello from 1", "hello from 0"]);
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone)]
pub struct Node {
    pub(super) bus: Arc<Bus>,
    pub(super) endpoint: Arc<str>,
}

const LONGEST_NAME: usize = 1024;

impl Node {
    /// This node's name.
    #[must_use]
    pub fn id(&self) -> NodeId {
        self.bus.id
    }

    /// Where another group can [attach](super::Parallel::attach_to). In a star, this is the hub.
    #[must_use]
    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// Sets the handler for what other nodes broadcast under `name`, replacing any earlier one.
    ///
    /// A node's handlers run one at a time, on a thread of their own, from [`ready`](Self::ready)
    /// on. A panic, or a payload that is not a `P`, is logged and drops only that message.
    pub fn register<P: Message>(
        &self,
        name: impl Into<String>,
        mut handler: impl FnMut(NodeId, P) + Send + 'static,
    ) {
        let group = self.id().group;
        self.bus.register(name.into(), move |from, packet| {
            // A group that has attached may be another program.
            let codec =
                if from.group == group { Codec::SelfDescribing } else { Codec::BetweenBuilds };
            wire::decode(codec, packet).map(|payload| handler(from, payload))
        });
    }

    /// Starts this node's handlers, and returns once every node of its group has called this too,
    /// or has returned from its function.
    ///
    /// # Errors
    /// [`Stopped`](ErrorKind::Stopped) if the group's run is over.
    pub fn ready(&self) -> Result<()> {
        self.bus.advance(NodeStage::Ready)
    }

    /// Sends `payload` to every other node, attached ones included, in order and with none dropped.
    ///
    /// It waits while some node has 4 MiB of this one's messages still to handle. In a handler, or
    /// before [`ready`](Self::ready), waiting could deadlock, so it queues to 16 MiB, then fails.
    ///
    /// # Errors
    /// No node gets the message after any of these:
    /// - [`TooLarge`](ErrorKind::TooLarge): the queue is full and it may not wait, the payload is
    ///   over 1 GiB, or the name over 1024 bytes.
    /// - [`Codec`](ErrorKind::Codec): it cannot be encoded, or holds a descriptor or a function.
    /// - [`Stopped`](ErrorKind::Stopped): the group's run is over.
    pub fn broadcast<P: Serialize + ?Sized>(&self, name: &str, payload: &P) -> Result<()> {
        if name.len() > LONGEST_NAME {
            let cause = format!("a handler's name has at most {LONGEST_NAME} bytes");
            return Err(Error::new(ErrorKind::TooLarge, cause));
        }
        let packet = wire::encode(Codec::SelfDescribing, payload, LARGEST_MESSAGE)?;
        check_portable(&packet)?;
        self.bus.broadcast(name, packet)
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("id", &self.id()).field("endpoint", &self.endpoint).finish()
    }
}
