//! Opens each circuit with a handshake in which both parties prove that they have the password.
//!
//! Zenoh asks only the side that connects, so whoever answers there could be anybody. This handshake
//! runs from end to end, through any router:
//!
//! 1. The party that is dialled sends its version and a nonce.
//! 2. The party that dials sends its version, a nonce and its proof.
//! 3. The party that is dialled sends its proof.
//!
//! A proof is an HMAC of both nonces, so it cannot be replayed, and of both addresses and the
//! prover's side, so it cannot be reflected. The circuit's real handler is made only afterwards.

use super::circuit::{Address, Circuit, CircuitHandler, Side, URGENT};
use super::exchange::{OnOpen, PartyRole};
use super::parcel::Parcel;
use super::protocol::{other_version, version};
use crate::sync::lock;
use crate::{Error, ErrorKind};
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::sync::{Arc, Mutex};

/// What all the handshakes of one party share.
pub(super) struct Prover {
    address: Address,
    role: PartyRole,
    password: Option<Password>,
    on_open: OnOpen,
    /// The parties whose refusal has been logged. They dial again and again.
    refused: Mutex<HashSet<Address>>,
}

pub(super) struct Password {
    key: hmac::Key,
    /// If false, we give our proof and need none.
    is_demanded: bool,
}

/// The handler of a circuit, which passes its parcels on once the handshake is over.
struct Handshake {
    prover: Arc<Prover>,
    circuit: Arc<Circuit>,
    stage: Stage,
    transcript: Transcript,
    handler: Option<Box<dyn CircuitHandler>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    AwaitsVersion,
    AwaitsNonce,
    AwaitsProof,
    Open,
    /// The party has another version or has failed the proof, so its parcels are ignored.
    Deaf,
}

/// All that a proof is about. Each pair has the dialling party's value first.
#[derive(Serialize)]
struct Transcript {
    circuit: u64,
    addresses: [Address; 2],
    nonces: [Nonce; 2],
}

type Nonce = [u8; 32];

/// It is empty if the party has no password.
#[derive(Serialize, Deserialize)]
struct Proof(Vec<u8>);

/// The cause with which a circuit ends if a proof fails. Both sides see it.
pub(super) const UNPROVED: &str = "the two sides do not share a password; \
     give them the same one, or have both reach their router by `tls://`";

/// The most parties that [`Prover::refused`] holds before it is cleared.
const MAX_REFUSED: usize = 1000;

impl Password {
    pub(super) fn new(secret: &str, is_demanded: bool) -> Self {
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), is_demanded }
    }
}

impl Prover {
    pub(super) fn new(
        address: Address,
        role: PartyRole,
        password: Option<Password>,
        on_open: OnOpen,
    ) -> Self {
        Self { address, role, password, on_open, refused: Mutex::default() }
    }

    /// Starts the handshake of a circuit that has just opened.
    pub(super) fn greet(self: &Arc<Self>, circuit: &Arc<Circuit>) -> Box<dyn CircuitHandler> {
        let side = circuit.side;
        let mut transcript =
            Transcript { circuit: circuit.id, addresses: [circuit.party; 2], nonces: [[0; 32]; 2] };
        transcript.addresses[side as usize] = self.address;
        if SystemRandom::new().fill(&mut transcript.nonces[side as usize]).is_err() {
            circuit.end(ErrorKind::Unreachable, "the system gave no random numbers");
        }
        let handshake = Handshake {
            prover: self.clone(),
            circuit: circuit.clone(),
            stage: Stage::AwaitsVersion,
            transcript,
            handler: None,
        };
        // The dialling party waits for the other's version, since a host of an earlier version would take
        // an introduction for commands.
        if side == Side::Dialled {
            handshake.introduce();
        }
        Box::new(handshake)
    }

    fn log_refusal(&self, party: Address) {
        let mut refused = lock(&self.refused);
        if refused.len() >= MAX_REFUSED {
            refused.clear();
        }
        let is_new = refused.insert(party);
        drop(refused);
        if is_new {
            log::warn!("ending a connection: {UNPROVED}");
        }
    }
}

impl Handshake {
    fn side(&self) -> Side {
        self.circuit.side
    }

    fn introduce(&self) {
        self.circuit.send(URGENT, version());
        self.circuit.send(URGENT, Parcel::bare(&self.transcript.nonces[self.side() as usize]));
    }

    fn prove(&self) {
        let statement = self.transcript.statement(self.side());
        let sign = |password: &Password| hmac::sign(&password.key, &statement).as_ref().to_vec();
        let proof = Proof(self.prover.password.as_ref().map(sign).unwrap_or_default());
        self.circuit.send(URGENT, Parcel::bare(&proof));
    }

    fn on_version(&mut self, parcel: Parcel) -> Result<Stage, String> {
        let (theirs, _): (String, _) = parcel.decode()?;
        if other_version(Parcel::bare(&theirs))?.is_none() {
            return Ok(Stage::AwaitsNonce);
        } else if self.prover.role == PartyRole::Host {
            return Err("it comes from another version of procworker".into());
        }
        // A remote or a node reports the version, and gives such a party nothing.
        self.open().receive(Parcel::bare(&theirs))?;
        Ok(Stage::Deaf)
    }

    fn on_nonce(&mut self, parcel: Parcel) -> Result<Stage, String> {
        self.transcript.nonces[self.side().other() as usize] = parcel.decode()?.0;
        if self.side() == Side::Dialling {
            self.introduce();
            self.prove();
        }
        Ok(Stage::AwaitsProof)
    }

    fn on_proof(&mut self, parcel: Parcel) -> Result<Stage, String> {
        let (Proof(proof), _) = parcel.decode()?;
        let statement = self.transcript.statement(self.side().other());
        if let Some(Password { key, is_demanded: true }) = &self.prover.password
            && hmac::verify(key, &statement, &proof).is_err()
        {
            self.prover.log_refusal(self.circuit.party);
            self.circuit.end(ErrorKind::Unreachable, UNPROVED);
            return Ok(Stage::Deaf);
        }
        if self.side() == Side::Dialled {
            self.prove();
        }
        self.open();
        Ok(Stage::Open)
    }

    fn open(&mut self) -> &mut Box<dyn CircuitHandler> {
        self.handler.get_or_insert_with(|| (self.prover.on_open)(&self.circuit))
    }
}

impl CircuitHandler for Handshake {
    fn receive(&mut self, parcel: Parcel) -> Result<(), String> {
        self.stage = match self.stage {
            Stage::Open => return self.open().receive(parcel),
            Stage::AwaitsVersion => self.on_version(parcel)?,
            Stage::AwaitsNonce => self.on_nonce(parcel)?,
            Stage::AwaitsProof => self.on_proof(parcel)?,
            Stage::Deaf => Stage::Deaf,
        };
        Ok(())
    }

    fn is_trusted(&self) -> bool {
        self.stage == Stage::Open
    }

    fn ended(mut self: Box<Self>, why: &Error) {
        // A remote or a node reports why the handshake failed. Nothing can be sent any more.
        if self.prover.role != PartyRole::Host {
            self.open();
        }
        if let Some(handler) = self.handler {
            handler.ended(why);
        }
    }
}

impl Transcript {
    /// The bytes that the party on `side` signs.
    fn statement(&self, side: Side) -> Vec<u8> {
        postcard::to_stdvec(&("procworker password", side, self)).expect("numbers always encode")
    }
}

#[cfg(test)]
mod tests;
