//! The loop that a worker runs, in a process or on a thread.

use super::{Recipe, logs, panic};
use crate::error::{ErrorKind, Result};
use crate::transport::{Damage, Ended, Replies, Requests, WorkerEnd};
use crate::wire::{self, Codec, Fault, Frame, Kind, Levels, Packet};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::{fmt, mem};

/// The user's struct, as the loop sees it.
pub(crate) trait Service {
    /// Reads the arguments of one call, runs it and replies.
    fn serve(&mut self, call: &mut Incoming<'_>) -> Result<()>;
}

/// What the loop needs to know of a `Spec`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) recipe: Recipe,
    pub(crate) codec: Codec,
    pub(crate) max_message: usize,
    /// A panic is a crash, so the calls behind it must not run.
    pub(crate) end_on_panic: bool,
    pub(crate) logs: Levels,
}

/// One call, on the worker's side.
pub struct Incoming<'a> {
    method: u16,
    /// The arguments, and then the result.
    packet: Packet,
    /// Whether the arguments were read, so that the user's code may have run.
    begun: bool,
    settings: &'a Settings,
    replies: &'a Replies,
}

impl Incoming<'_> {
    /// Reads the tuple of arguments.
    ///
    /// # Errors
    /// If they cannot be decoded.
    #[inline]
    pub fn args<A: DeserializeOwned>(&mut self) -> Result<A> {
        self.begun = false;
        let args = wire::decode(self.settings.codec, mem::take(&mut self.packet))?;
        self.begun = true;
        Ok(args)
    }

    /// Sets the result, which is sent when the call returns.
    ///
    /// # Errors
    /// If it cannot be encoded.
    #[inline]
    pub fn reply<R: Serialize + ?Sized>(&mut self, value: &R) -> Result<()> {
        let Settings { codec, max_message, .. } = *self.settings;
        // If the transport has ended, sending the rest of the reply will find that too.
        let mut sink = |number, bytes: &[u8]| _ = self.replies.send_blob(number, bytes);
        self.packet = wire::encode_streaming(codec, value, max_message, &mut sink)?;
        Ok(())
    }

    /// The arguments, while they have not been read.
    pub(crate) fn packet(&self) -> &Packet {
        &self.packet
    }

    /// The id of the method or constructor.
    pub(crate) fn method(&self) -> u16 {
        self.method
    }
}

impl fmt::Debug for Incoming<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incoming").field("method", &self.method).finish_non_exhaustive()
    }
}

/// Builds the worker and answers its calls, until it is told to stop or cannot go on.
pub(crate) fn serve(end: WorkerEnd, settings: &Settings, own_process: bool) -> Result<(), Damage> {
    panic::watch_this_thread(own_process);
    let (mut requests, replies) = end.split(settings.max_message);
    let replies = Arc::new(replies);
    if own_process {
        logs::forward(&replies, settings.logs);
    }
    let mut service = None;
    let outcome = run(&mut requests, &replies, settings, &mut service);
    if own_process {
        // After a crash nothing more of the struct runs. A thread has no exit to clean up after it.
        mem::forget(service);
    } else {
        let _ = panic::catch(|| drop(service));
    }
    match outcome {
        Ok(()) | Err(Ended::Closed) => Ok(()),
        Err(Ended::Damaged(damage)) => Err(damage),
    }
}

fn run(
    requests: &mut Requests,
    replies: &Replies,
    settings: &Settings,
    service: &mut Option<Box<dyn Service>>,
) -> Result<(), Ended> {
    loop {
        let Frame { kind, method, packet } = requests.next()?;
        let mut call = Incoming { method, packet, begun: true, settings, replies };
        let outcome = match (kind, service.as_mut()) {
            (Kind::Call, Some(service)) => panic::catch(|| service.serve(&mut call)),
            (Kind::Call, None) => panic::catch(|| {
                settings.recipe.build(&mut call).map(|built| *service = Some(built))
            }),
            (Kind::Stop, _) => panic::catch(|| {
                drop(service.take());
                Ok(())
            }),
            (Kind::Failure, _) => Err(Box::new(Fault::from_bytes(&call.packet.bytes))),
            (Kind::Reply | Kind::Log, _) => return Err(Ended::Damaged(Damage("a tag is wrong"))),
        };
        let (answer, panicked) = match outcome {
            Ok(Ok(())) => (Frame::new(Kind::Reply, call.packet), false),
            Ok(Err(error)) => (Fault::from(error).with_may_have_run(call.begun).to_frame(), false),
            Err(fault) => (fault.to_frame(), fault.kind == ErrorKind::Panicked),
        };
        replies.send(answer)?;
        if kind == Kind::Stop || service.is_none() || (panicked && settings.end_on_panic) {
            return Ok(());
        }
    }
}
