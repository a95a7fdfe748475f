//! The traits that users rely on, and that a change to a private field could take away unnoticed.
//!
//! The compiler makes these checks, so there is nothing to run.

use procworker::vec_env::{Autoreset, Builder, ElementType, Environment, Part, Space, VecEnv};
use procworker::*;
use std::fs::File;
use std::panic::{RefUnwindSafe, UnwindSafe};

macro_rules! all_are {
    ([$($bound:tt)*]: $($type:ty),* $(,)?) => {
        const _: () = {
            const fn check<T: $($bound)*>() {}
            $(check::<$type>();)*
        };
    };
}

/// It has none of the traits itself, and what stands for it in the caller must not care.
#[worker]
struct Awkward(std::marker::PhantomData<(*mut std::cell::Cell<u8>, std::marker::PhantomPinned)>);

#[worker]
impl Awkward {
    pub fn ping(&self) {}
}

#[worker]
trait Dynamic {
    fn ping(&self);
}

all_are!([Send + Sync + Unpin + 'static]:
    AwkwardProxy, Handle<Awkward>, Spec<Awkward>, Supervisor<Awkward>,
    DynamicProxy, Handle<dyn Dynamic>, Spec<dyn Dynamic>, Supervisor<dyn Dynamic>,
    Pending<*mut u8>, Batch<*mut u8>, RecvAll<u8>, Items<*mut u8>, ItemStream<*mut u8>,
    Task<u8>, Spec<Task<u8>>, Run<u8>, Member<u8>, Func<u8, u8>,
);

all_are!([Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static]:
    Error, Reply<u8>, Report<u8>, Line, Restart, Recycle, Event, Stats, WorkerStats, Space, TimeoutGuard,
    Shared<u8>, Fd<File>, Sender<u8>, Receiver<u8>, EventKind, Autoreset, ElementType, Part, Cluster,
);

all_are!([Sync]: ReadGuard<'static, u8>, WriteGuard<'static, u8>);

all_are!([std::error::Error + Clone]: Error);

const _: () = assert!(size_of::<Error>() == size_of::<usize>());
const _: () = assert!(size_of::<Result<()>>() == size_of::<usize>());

fn _a_vec_env_can_move_whatever_its_environment_is<E: Environment<Element = f32>>() {
    fn check<T: Send + 'static>() {}
    check::<VecEnv<E>>();
    check::<Builder<E>>();
}

#[cfg(feature = "net")]
all_are!([Send + Sync + 'static]:
    net::Network, net::Host, net::HostHandle, net::Remote, net::Parallel, net::Node,
);
