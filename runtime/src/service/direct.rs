//! The shortest way for a blocking call: to an idle worker and back, with no record.
//!
//! A record is what lets others find a call. While its caller holds the service's lock nobody can look, so
//! such a caller sends, and spins for the reply with the lock held. That lasts for at most one spin. If the
//! reply has not come by then, or anything else has, the call gets its record and goes on like any other.

use super::Service;
use super::keeper::LifeId;
use super::life::{Handler, Unlisted};
use super::record::{CallId, Request};
use crate::wait::{self, SpinPolicy};
use crate::wire::Frame;

/// How far a call has got.
pub(super) enum Direct {
    /// Its frame holds the reply, which came from the life with this number.
    Replied(usize),
    /// It has been sent, and the wait for it is to go on like this.
    Recorded(CallId, SpinPolicy),
    /// Nothing has been done.
    Declined,
}

/// Makes a call whose arguments are in `frame`, if it is the only thing that the service has to do.
#[inline(always)]
pub(super) fn call(service: &mut Service, request: &Request<'_>, frame: &mut Frame) -> Direct {
    let is_plain = request.pin.is_none() && request.span.is_none() && frame.packet.extras.is_none();
    if !is_plain || !service.admits_all() || !service.calls.records.is_empty() {
        return Direct::Declined;
    }
    let Service { calls, lives, saved, .. } = service;
    let Some(id) = calls.dispatcher.next_free() else { return Direct::Declined };
    let life = &mut lives[id];
    if !life.is_quiet() || !calls.keep_arguments(frame) {
        return Direct::Declined;
    }
    life.send_unlisted(request, frame);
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
        let report =
            Handler { life: &mut lives[life], records: &mut calls.records, saved }.on_frame();
        if let Some(report) = report {
            service.on_report(life, report);
        }
        service.after_frames(life);
    }
    Direct::Recorded(id, outcome.err().unwrap_or(SpinPolicy::ADAPTIVE))
}
