//! What is queued costs few descriptors, and a lack of them strikes only the one who asks for more.
//!
//! Linux counts the descriptors in unread messages against one *quota* for each user but root. These
//! tests use it up, so they have a program to themselves and run one at a time.
#![cfg(all(target_os = "linux", not(procworker_posix)))]

mod clerk;
mod queues;
mod quota;
mod user;
