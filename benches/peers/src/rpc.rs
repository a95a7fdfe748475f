//! tarpc: a service over a Unix socket, with bincode and a single-threaded Tokio on each side.

use std::os::unix::net::UnixStream;

use futures::StreamExt;
use meter::work::{self, Frame, Small, bytes, floats, frame};
use meter::{Forked, Result, Turn};
use tarpc::context::{Context, current};
use tarpc::server::{BaseChannel, Channel};
use tarpc::tokio_serde::formats::Bincode;
use tarpc::tokio_util::codec::{Framed, LengthDelimitedCodec};
use tarpc::{client, serde_transport};
use tokio::runtime::{Builder, Runtime};

#[tarpc::service]
trait Echo {
    async fn small(message: Small) -> Small;
    async fn bytes(message: Vec<u8>) -> Vec<u8>;
    async fn floats(message: Vec<f32>) -> Vec<f32>;
    async fn byte_frame(message: Frame<u8>) -> Frame<u8>;
    async fn float_frame(message: Frame<f32>) -> Frame<f32>;
}

#[derive(Clone)]
struct Server;

impl Echo for Server {
    async fn small(self, _: Context, message: Small) -> Small {
        message
    }
    async fn bytes(self, _: Context, message: Vec<u8>) -> Vec<u8> {
        message
    }
    async fn floats(self, _: Context, message: Vec<f32>) -> Vec<f32> {
        message
    }
    async fn byte_frame(self, _: Context, message: Frame<u8>) -> Frame<u8> {
        message
    }
    async fn float_frame(self, _: Context, message: Frame<f32>) -> Frame<f32> {
        message
    }
}

pub fn small() -> Result<Turn> {
    let (tokio, echo, _server) = start()?;
    meter::repeat(work::small(|message| Ok(tokio.block_on(echo.small(current(), message))?)))
}

pub fn large(shape: &str, size: usize) -> Result<Turn> {
    let (tokio, echo, _server) = start()?;
    match shape {
        "u8" => work::large(bytes(size), |sent| Ok(tokio.block_on(echo.bytes(current(), sent))?)),
        "f32" => {
            work::large(floats(size), |sent| Ok(tokio.block_on(echo.floats(current(), sent))?))
        }
        "struct-u8" => work::large(frame(bytes(size)), |sent| {
            Ok(tokio.block_on(echo.byte_frame(current(), sent))?)
        }),
        "struct-f32" => work::large(frame(floats(size)), |sent| {
            Ok(tokio.block_on(echo.float_frame(current(), sent))?)
        }),
        _ => Err(format!("no message has the shape {shape}").into()),
    }
}

fn start() -> Result<(Runtime, EchoClient, Forked)> {
    let (near, far) = UnixStream::pair()?;
    let server = meter::fork(|| runtime()?.block_on(serve(far)))?;
    let tokio = runtime()?;
    let _entered = tokio.enter();
    let transport = serde_transport::new(framed(near)?, Bincode::default());
    Ok((tokio, EchoClient::new(client::Config::default(), transport).spawn(), server))
}

async fn serve(socket: UnixStream) -> Result {
    let transport = serde_transport::new(framed(socket)?, Bincode::default());
    let calls = BaseChannel::with_defaults(transport).execute(Server.serve());
    calls.for_each(async |call| drop(tokio::spawn(call))).await;
    Ok(())
}

fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

fn framed(socket: UnixStream) -> Result<Framed<tokio::net::UnixStream, LengthDelimitedCodec>> {
    socket.set_nonblocking(true)?;
    let socket = tokio::net::UnixStream::from_std(socket)?;
    Ok(LengthDelimitedCodec::builder().max_frame_length(1 << 30).new_framed(socket))
}
