//! What a server needs: a pool behind one proxy, a bounded queue, cancelling, recycling and events.

mod cancelling;
mod clerk;
mod events;
mod figures;
mod memory;
mod news;
mod options;
mod owners;
mod pins;
mod pools;
mod queues;
mod recycling;
mod reloading;
