//! Takes one turn of a case that crosses loopback TCP, with the server in another process.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use meter::work::{Small, bytes, large, small};
use meter::{Result, Turn, check, fork, repeat};
use procworker::net::{Host, Network, Remote};
use procworker::worker;
use zenoh::Wait;
use zenoh::query::ConsolidationMode;

#[worker]
struct Mirror;

#[worker]
impl Mirror {
    pub fn new() -> Self {
        Self
    }
    pub fn small(&self, message: Small) -> Small {
        message
    }
    pub fn bytes(&self, message: Vec<u8>) -> Vec<u8> {
        message
    }
}

#[worker]
struct Server(#[expect(dead_code, reason = "it serves until dropped")] Option<Box<dyn Send>>);

#[worker]
impl Server {
    pub fn new() -> Self {
        Self(None)
    }

    /// Gives the endpoint of a host.
    pub fn host(&mut self) -> String {
        let network = Network::new().listen("tcp://127.0.0.1:0");
        let host = Host::new(network).offer::<Mirror>().start().unwrap();
        let endpoint = host.endpoints().concat();
        *self = Self(Some(Box::new(host)));
        endpoint
    }

    /// Gives the endpoint of a Zenoh peer that echoes queries.
    pub fn zenoh(&mut self) -> String {
        let session = open(r#"mode: "peer", listen: { endpoints: ["tcp/127.0.0.1:0"] }"#);
        let echo = session.declare_queryable("echo").callback(|query| {
            query.reply(query.key_expr(), query.payload().unwrap().clone()).wait().unwrap();
        });
        echo.background().wait().unwrap();
        let endpoint = session.info().locators().wait()[0].to_string();
        *self = Self(Some(Box::new(session)));
        endpoint
    }
}

fn main() -> Result {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let turn = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["procworker"] => remotely(|mirror| repeat(small(|sent| Ok(mirror.small(sent)?)))),
        ["procworker", size] => {
            remotely(|mirror| large(bytes(size.parse()?), |sent| Ok(mirror.bytes(sent)?)))
        }
        ["zenoh"] => query(),
        ["tcp", size] => tcp(size.parse()?),
        _ => Err("usage: net procworker [SIZE] | zenoh | tcp SIZE".into()),
    };
    println!("{}", turn?);
    Ok(())
}

fn remotely(measure: impl FnOnce(MirrorProxy) -> Result<Turn>) -> Result<Turn> {
    let server = ServerProxy::new().spawn()?;
    let remote = Remote::connect(Network::new().connect(server.host()?))?;
    let mirror = MirrorProxy::new().on(&remote).spawn()?;
    // A new host loads its symbols in the background. This waits for the end of that.
    mirror.handle().stack_trace()?;
    measure(mirror)
}

fn open(settings: &str) -> zenoh::Session {
    let config = format!("{{ {settings}, scouting: {{ multicast: {{ enabled: false }} }} }}");
    zenoh::open(zenoh::Config::from_json5(&config).unwrap()).wait().unwrap()
}

fn query() -> Result<Turn> {
    let server = ServerProxy::new().spawn()?;
    let session =
        open(&format!(r#"mode: "client", connect: {{ endpoints: ["{}"] }}"#, server.zenoh()?));
    let message = [7; size_of::<Small>()];
    repeat(|| {
        // Without consolidation the reply is handed over as soon as it is there.
        let query = session.get("echo").payload(message).consolidation(ConsolidationMode::None);
        let reply =
            query.wait().and_then(|replies| replies.recv()).map_err(|error| error.to_string())?;
        check(reply.result().is_ok_and(|sample| *sample.payload().to_bytes() == message))
    })
}

/// The server reads the whole message before it answers, as one that works on it must.
fn tcp(size: usize) -> Result<Turn> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let _server = fork(|| {
        let (mut stream, _) = listener.accept()?;
        let mut message = vec![0; size];
        stream.set_nodelay(true)?;
        while stream.read_exact(&mut message).is_ok() {
            stream.write_all(&message)?;
        }
        Ok(())
    })?;
    let mut stream = TcpStream::connect(listener.local_addr()?)?;
    stream.set_nodelay(true)?;
    large(bytes(size), |mut message| {
        stream.write_all(&message)?;
        stream.read_exact(&mut message)?;
        Ok(message)
    })
}
