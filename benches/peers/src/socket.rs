//! Other codecs, each message with its length before it on a Unix socket.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use meter::work::{self, Record};
use meter::{Result, Turn};

type Encode = fn(&[Record]) -> Result<Vec<u8>>;
type Decode = fn(&[u8]) -> Result<Vec<Record>>;

pub fn bincode() -> Result<Turn> {
    use bincode::config::standard;
    echo(
        |records| Ok(bincode::serde::encode_to_vec(records, standard())?),
        |bytes| Ok(bincode::serde::decode_from_slice(bytes, standard())?.0),
    )
}

pub fn bitcode() -> Result<Turn> {
    echo(|records| Ok(bitcode::serialize(records)?), |bytes| Ok(bitcode::deserialize(bytes)?))
}

fn echo(encode: Encode, decode: Decode) -> Result<Turn> {
    let (mut near, mut far) = UnixStream::pair()?;
    let mut buffer = Vec::new();
    let _server = meter::fork(|| {
        loop {
            let records = decode(receive(&mut far, &mut buffer)?)?;
            send(&mut far, &encode(&records)?)?;
        }
    })?;
    work::large(work::records(), |records| {
        send(&mut near, &encode(&records)?)?;
        decode(receive(&mut near, &mut buffer)?)
    })
}

fn send(socket: &mut UnixStream, bytes: &[u8]) -> Result {
    socket.write_all(&bytes.len().to_ne_bytes())?;
    Ok(socket.write_all(bytes)?)
}

fn receive<'a>(socket: &mut UnixStream, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
    let mut len = [0; size_of::<usize>()];
    socket.read_exact(&mut len)?;
    buffer.resize(usize::from_ne_bytes(len), 0);
    socket.read_exact(buffer)?;
    Ok(buffer)
}
