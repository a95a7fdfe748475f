//! What a server needs: a pool behind one proxy, a bounded queue, cancelling, recycling and events.

mod cancelling;
mod clerk;
mod events;
mod options;
mod pins;
mod pools;
mod queues;
mod recycling;
