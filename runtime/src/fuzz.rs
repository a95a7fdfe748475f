//! The way in to private decoders for the targets in `fuzz/`. None of it is public API.

use crate::transport::fuzz::replay;
use crate::wire::{self, Blob, Codec, Fault, Kind, Message, Packet};
use crate::{Error, Result};

#[cfg(feature = "net")]
pub use crate::net::fuzz::replay as network;

/// The bytes of a packet, and each of its blobs with the tag of its element type.
pub type Parts = (Vec<u8>, Vec<(u8, Vec<u8>)>);

/// Plays `script` as a worker, and reads the failures and log records that it gets through.
pub fn frames(script: &[u8]) {
    log::set_max_level(log::LevelFilter::Debug);
    replay(script, |frame| match frame.kind {
        Kind::Failure => {
            let fault = Fault::from_bytes(&frame.packet.bytes);
            assert_eq!(Fault::from_bytes(&fault.to_bytes()), fault);
            std::hint::black_box(format!("{0} {0:?}", Error::from(fault)));
        }
        Kind::Log => crate::output::log_record(&frame.packet.bytes),
        _ => {}
    });
}

/// Has a worker in a sandbox play `script`.
#[cfg(feature = "sandbox")]
pub fn gate(script: &[u8]) {
    use crate::launch::confined::fuzz::Stage;
    static STAGE: std::sync::LazyLock<Stage> = std::sync::LazyLock::new(Stage::new);
    STAGE.replay(script);
}

/// Encodes `value` as a call does.
pub fn encode<T: Message>(codec: Codec, value: &T) -> Result<Parts> {
    let packet = wire::encode(codec, value, 1 << 30)?;
    let blobs = packet.blobs().iter().map(|blob| (blob.number(), blob.as_bytes().to_vec()));
    Ok((packet.bytes.to_vec(), blobs.collect()))
}

/// Decodes a packet, without the blobs that no transport would deliver.
pub fn decode<T: Message>(codec: Codec, (bytes, blobs): &Parts) -> Result<T> {
    let mut packet = Packet::from(bytes.clone());
    let blobs = blobs.iter().filter_map(|(number, bytes)| Blob::copy_of(*number, bytes));
    packet.extras_mut().blobs.extend(blobs);
    wire::decode(codec, packet)
}
