//! The modes in which a generated view calls every worker of a group.

use super::batch::Batch;
use crate::api::{Answer, Mode, Proxy};
use crate::error::Result;
use crate::wire::Method;
use serde::Serialize;

/// The mode of [`Supervisor::send_all`](super::Supervisor::send_all).
#[derive(Clone, Debug)]
pub struct SendAll<'a, P>(pub(super) &'a [P]);

/// The mode of [`Supervisor::all`](super::Supervisor::all).
#[derive(Clone, Debug)]
pub struct All<'a, P>(pub(super) &'a [P]);

impl<P: Clone> Copy for SendAll<'_, P> {}
impl<P: Clone> Copy for All<'_, P> {}

impl<P: Proxy> Mode for SendAll<'_, P> {
    type Worker = P::Worker;
    type Output<T> = Batch<T>;

    fn call<A: Serialize + ?Sized, T: Answer>(self, method: &'static Method, args: &A) -> Batch<T> {
        self.0.iter().map(|proxy| T::send(proxy.handle(), method, args)).collect()
    }
}

impl<P: Proxy> Mode for All<'_, P> {
    type Worker = P::Worker;
    type Output<T> = Result<Vec<T>>;

    fn call<A: Serialize + ?Sized, T: Answer>(
        self,
        method: &'static Method,
        args: &A,
    ) -> Result<Vec<T>> {
        SendAll(self.0).call(method, args).recv_all()
    }
}
