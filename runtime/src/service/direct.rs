//! The shortest way for a blocking call: to an idle worker and back, with no record.
//!
//! A record is what lets others find a call. While its caller holds the service's lock nobody can look, so
//! such a caller sends, and spins for the reply with the lock held. That lasts for at most one spin. If the
//! reply has not come by then, or anything else has, the call gets its record and goes on like any other.

use super::keeper::LifeId;
use super::life::{Handler, Unlisted};
use super::record::{CallId, Request};
use super::{Core, Service, Ticket};
use crate::deadline::Deadline;
use crate::error::Result;
use crate::wait::{self, SpinPolicy};
use crate::wire::Frame;

/// How far a call has got.
enum Direct {
    /// Its frame holds the reply, which came from the life with this number.
    Replied(usize),
    /// It has been sent, and the wait for it is to go on like this.
    Recorded(CallId, SpinPolicy),
    /// Nothing has been done.
    Declined,
}

/// Makes a call whose arguments are in `frame`, and waits. The value is left in `frame`.
#[inline]
pub(crate) fn call_and_wait(core: &Core, request: Request<'_>, frame: &mut Frame) -> Result<()> {
    // A lock that is taken means other callers, who must not have to wait for this one's spin.
    let Some(mut service) = core.try_lock() else {
        return finish(core, request, frame, Direct::Declined);
    };
    let direct = try_call(&mut service, &request, frame);
    let Direct::Replied(number) = direct else {
        drop(service);
        return finish(core, request, frame, direct);
    };
    service.release_unmarked();
    core.info.flush(|| number, Deadline::Never);
    Ok(())
}

/// Takes the general path from where the direct one has got to.
#[inline(never)]
fn finish(core: &Core, request: Request<'_>, frame: &mut Frame, direct: Direct) -> Result<()> {
    let (mut ticket, spin) = match direct {
        Direct::Recorded(id, spin) => (Ticket::new(core, request.method, id), spin),
        _ => (Ticket::submit(core, request, frame), SpinPolicy::ADAPTIVE),
    };
    let look = |ticket: &mut Ticket<&Core>| ticket.try_take(&mut frame.packet);
    let outcome = ticket.take_after(spin, look, Deadline::Never).expect("there is no deadline");
    outcome.map_err(|failure| ticket.report(&failure))
}

/// Makes a call whose arguments are in `frame`, if it is the only thing that the service has to do.
#[inline(always)]
fn try_call(service: &mut Service, request: &Request<'_>, frame: &mut Frame) -> Direct {
    let is_plain = request.pin.is_none() && request.span.is_none();
    if !is_plain || !service.admits_all() || !service.calls.records.is_empty() {
        return Direct::Declined;
    }
    let Service { calls, lives, saved, .. } = service;
    let Some(id) = calls.dispatcher.next_free() else { return Direct::Declined };
    let life = &mut lives[id];
    if !life.is_quiet() || !calls.keep_arguments(frame) {
        return Direct::Declined;
    }
    if !life.send_unlisted(request, frame) {
        return record(service, id, request, Err(SpinPolicy::ADAPTIVE));
    }
    if frame.packet.extras.is_some() {
        // The life gets this packet in exchange for the reply, and must not keep its attachments open.
        frame.packet.clear();
    }
    let mut handler = Handler { life, records: &mut calls.records, saved };
    match wait::spin(|| handler.receive_unlisted(request.method, &mut frame.packet)) {
        Ok(Unlisted::Replied) => Direct::Replied(life.number),
        outcome => record(service, id, request, outcome),
    }
}

/// Gives the call its record after all. `outcome` is what has come, or how the wait is to go on.
#[inline(never)]
fn record(
    service: &mut Service,
    life: LifeId,
    request: &Request<'_>,
    outcome: Result<Unlisted, SpinPolicy>,
) -> Direct {
    let Service { calls, lives, saved, .. } = service;
    let id = calls.list_sent(request, &mut lives[life]);
    if let Ok(Unlisted::OtherFrame) = outcome {
        let event =
            Handler { life: &mut lives[life], records: &mut calls.records, saved }.on_frame();
        if let Some(event) = event {
            service.on_event(life, event);
        }
        service.after_frames(life);
    }
    Direct::Recorded(id, outcome.err().unwrap_or(SpinPolicy::ADAPTIVE))
}
