//! The shortest way for a blocking call: to an idle worker and back, with no record.
//!
//! A record is what lets others find a call. While its caller holds the service's lock nobody can look, so
//! such a caller sends, and spins for the reply with the lock held. That lasts for at most one spin. If the
//! reply has not come by then, or anything else has, the call gets its record and goes on like any other.

use super::keeper::LifeId;
use super::life::{Handler, Unlisted};
use super::record::{CallId, Errand, Request};
use super::{Core, Service, Ticket};
use crate::deadline::Deadline;
use crate::error::Result;
use crate::wait::{self, SpinPolicy};
use crate::wire::Frame;

/// How far a call has got that is not over.
enum Progress {
    /// It has been sent, and the wait for it is to go on like this.
    Recorded(CallId, SpinPolicy),
    /// Nothing has been done.
    Declined,
}

/// Makes a call whose arguments are in `frame`, and waits. The value is left in `frame`.
///
/// The `request` has no span. It is made anew for the general path, so that the direct one needs none in
/// memory.
#[inline(always)]
pub(crate) fn call_and_wait<'a>(
    core: &Core,
    request: impl Fn() -> Request<'a> + Copy,
    frame: &mut Frame,
) -> Result<()> {
    let is_traced = core.current_span().is_some();
    // A lock that is taken means other callers, who must not have to wait for this one's spin.
    let progress = match if is_traced { None } else { core.try_lock() } {
        None => Progress::Declined,
        Some(mut service) => match try_call(&mut service, request, frame) {
            Ok(life_number) => {
                service.release_unmarked();
                core.info.flush(|| life_number, Deadline::Never);
                return Ok(());
            }
            Err(progress) => progress,
        },
    };
    finish(core, request(), frame, progress)
}

/// Takes the general path from where the direct one has got to.
#[inline(never)]
fn finish(core: &Core, request: Request<'_>, frame: &mut Frame, progress: Progress) -> Result<()> {
    let (mut ticket, spin) = match progress {
        Progress::Recorded(id, spin) => (Ticket::new(core, request.method, id), spin),
        Progress::Declined => {
            let request = Request { span: core.current_span(), ..request };
            (Ticket::submit(core, request, frame), SpinPolicy::ADAPTIVE)
        }
    };
    let look = |ticket: &mut Ticket<&Core>| ticket.try_take(&mut frame.packet);
    let outcome = ticket.take_after(spin, look, Deadline::Never).expect("there is no deadline");
    outcome.map_err(|failure| ticket.report(&failure))
}

/// Makes a call whose arguments are in `frame`, if it is the only thing that the service has to do. Gives
/// the number of the life whose reply is in `frame`.
#[inline(always)]
fn try_call<'a>(
    service: &mut Service,
    request: impl Fn() -> Request<'a>,
    frame: &mut Frame,
) -> Result<usize, Progress> {
    if !service.admits_all() || !service.calls.records.is_empty() {
        return Err(Progress::Declined);
    }
    let Service { calls, lives, saved, .. } = service;
    let Request { method, errand: Errand::Call(object), terms, pin, .. } = request() else {
        return Err(Progress::Declined);
    };
    let taker = match pin {
        None => calls.dispatcher.next_free(),
        Some(grant) => grant.living().filter(|id| lives[*id].takes_own_calls()),
    };
    let id = taker.ok_or(Progress::Declined)?;
    let life = &mut lives[id];
    if !life.is_quiet() || (pin.is_none() && !calls.keep_arguments(frame)) {
        return Err(Progress::Declined);
    }
    if !life.sender().send_unlisted(frame, object, method, terms) {
        return Err(record(service, id, &request(), Err(SpinPolicy::ADAPTIVE)));
    }
    if frame.packet.extras.is_some() {
        // The life gets this packet in exchange for the reply, and must not keep its attachments open.
        frame.packet.clear();
    }
    let mut handler = Handler { life, records: &mut calls.records, saved };
    match wait::spin(
        #[inline(always)]
        || handler.receive_unlisted(method, &mut frame.packet),
    ) {
        Ok(Unlisted::Replied) => Ok(life.number),
        outcome => Err(record(service, id, &request(), outcome)),
    }
}

/// Gives the call its record after all. `outcome` is what has come, or how the wait is to go on.
#[inline(never)]
fn record(
    service: &mut Service,
    life: LifeId,
    request: &Request<'_>,
    outcome: Result<Unlisted, SpinPolicy>,
) -> Progress {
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
    Progress::Recorded(id, outcome.err().unwrap_or(SpinPolicy::ADAPTIVE))
}
