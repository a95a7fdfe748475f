//! Waits for the outcome of a ticket, for the layers that have no `Pending`.

use crate::deadline::Deadline;
use crate::error::Result;
use crate::incident::Incident;
use crate::service::Ticket;
use crate::wire::{Message, Packet};
use std::future;

/// Blocks until `ticket` has its outcome, and gives the reply. A failure counts as reported.
pub(crate) fn recv(ticket: &mut Ticket) -> Result<Packet> {
    let mut reply = Packet::default();
    let outcome = ticket.take_by(|ticket| ticket.try_take(&mut reply), Deadline::Never);
    match outcome.expect("there is no deadline") {
        Ok(()) => Ok(reply),
        Err(failure) => Err(ticket.report(&failure)),
    }
}

/// As [`recv`], and it decodes the reply.
pub(crate) fn recv_value<T: Message>(mut ticket: Ticket) -> Result<T> {
    let mut reply = recv(&mut ticket)?;
    ticket.decode(&mut reply)
}

/// Awaits the outcome of `ticket`. A failure does not count as reported.
pub(super) async fn outcome_of(ticket: &mut Ticket) -> Result<Packet, Incident> {
    let mut reply = Packet::default();
    future::poll_fn(|context| ticket.poll_by(|ticket| ticket.try_take(&mut reply), context))
        .await?;
    Ok(reply)
}

/// As [`outcome_of`], and it then lets out what the worker has printed. That may block, so this is
/// only for a [`Job`](crate::helpers::Job).
pub(super) async fn reply_to(mut request: Ticket) -> Result<Packet, Incident> {
    let outcome = outcome_of(&mut request).await;
    request.flush_output(Deadline::Never);
    outcome
}
