//! ipc-channel: a typed channel each way.

use std::time::Duration;

use ipc_channel::ipc::{IpcReceiver, IpcSender, channel};
use meter::work::{self, bytes, floats, frame};
use meter::{Forked, Result, Turn};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;

struct Echo<T> {
    requests: IpcSender<T>,
    replies: IpcReceiver<T>,
    _server: Forked,
}

impl<T: Serialize + DeserializeOwned> Echo<T> {
    fn start() -> Result<Self> {
        let (requests, inbox) = channel()?;
        let (outbox, replies) = channel()?;
        let _server = meter::fork(move || {
            loop {
                outbox.send(inbox.recv()?)?;
            }
        })?;
        Ok(Self { requests, replies, _server })
    }

    fn call(&self, message: T) -> Result<T> {
        self.requests.send(message)?;
        Ok(self.replies.recv()?)
    }
}

pub fn small(pause: Duration) -> Result<Turn> {
    let echo = Echo::start()?;
    meter::repeat_after(pause, work::small(|message| echo.call(message)))
}

pub fn stream() -> Result<Turn> {
    let (order, orders) = channel::<()>()?;
    let (sender, receiver) = channel()?;
    let _sender = meter::fork(move || {
        loop {
            orders.recv()?;
            work::send_run(|n| sender.send(n))?;
        }
    })?;
    work::stream(|| Ok(order.send(())?), || Ok(receiver.recv()?))
}

pub fn large(shape: &str, size: usize) -> Result<Turn> {
    match shape {
        "u8" => measure(|| bytes(size)),
        "f32" => measure(|| floats(size)),
        "struct-u8" => measure(|| frame(bytes(size))),
        "struct-f32" => measure(|| frame(floats(size))),
        "serde_bytes" => measure(|| ByteBuf::from(bytes(size))),
        _ => Err(format!("no message has the shape {shape}").into()),
    }
}

/// The message is made after the fork, so that none of its pages is copied on write.
fn measure<T>(message: impl FnOnce() -> T) -> Result<Turn>
where
    T: Serialize + DeserializeOwned + Clone + Default + PartialEq,
{
    let echo = Echo::start()?;
    work::large(message(), |message| echo.call(message))
}
