//! Wakers that own a worker, or that panic.

use crate::env::*;
use futures_lite::future;
use procworker::{ErrorKind, Fd};
use procworker_tests::*;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

#[test]
fn a_waker_may_own_the_last_proxy() {
    struct Owner(#[expect(dead_code)] EnvProxy);
    impl Wake for Owner {
        fn wake(self: Arc<Self>) {}
    }
    let env = EnvProxy::new().spawn().unwrap();
    let (held, release) = gate();
    let pid = env.handle().pid().unwrap();
    let mut call = Box::pin(env.send().hold(Fd(held)));
    assert!(
        call.as_mut()
            .poll(&mut Context::from_waker(&Waker::from(Arc::new(Owner(env)))))
            .is_pending()
    );
    drop(release);
    eventually("the monitor has shut the worker down", || reaped(pid));
    assert_eq!(
        call.as_mut().poll(&mut Context::from_waker(Waker::noop())).map(Result::unwrap),
        0.into()
    );
}

#[test]
fn a_waker_that_panics_holds_up_nobody_else() {
    struct Faulty;
    impl Wake for Faulty {
        fn wake(self: Arc<Self>) {
            panic!("a bug in an executor");
        }
    }
    let env = EnvProxy::new().spawn().unwrap();
    let (held, _release) = gate();
    let mut call = Box::pin(env.send().hold(Fd(held)));
    let waker = Waker::from(Arc::new(Faulty));
    assert!(call.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    let killing = async { kill(env.handle().pid().unwrap()) };
    let (behind, ()) = future::block_on(future::zip(env.send().step(), killing));
    assert_eq!(behind.unwrap_err().kind(), ErrorKind::Died);
}
