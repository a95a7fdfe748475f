//! Runs one turn of one peer, named by the arguments, and prints its figures.

mod iceoryx;
mod ipc;
mod rpc;
mod socket;

use std::time::Duration;

use meter::{Result, Turn, work};

use crate::iceoryx::Waiting;

fn main() -> Result {
    procspawn::init();
    let args: Vec<String> = std::env::args().skip(1).collect();
    let pause = |micros: &str| micros.parse().map(Duration::from_micros);
    let turn = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["ipc-channel", "small", micros] => ipc::small(pause(micros)?),
        ["ipc-channel", "stream"] => ipc::stream(),
        ["ipc-channel", shape, size] => ipc::large(shape, size.parse()?),
        ["tarpc", "small"] => rpc::small(),
        ["tarpc", shape, size] => rpc::large(shape, size.parse()?),
        ["iceoryx2", "polling"] => iceoryx::small(Waiting::Polling, Duration::ZERO),
        ["iceoryx2", "events", micros] => iceoryx::small(Waiting::Events, pause(micros)?),
        ["bincode", "records"] => socket::bincode(),
        ["bitcode", "records"] => socket::bitcode(),
        ["procspawn", "small"] => procspawn_pool(),
        _ => Err(format!("no peer does {args:?}").into()),
    }?;
    println!("{turn}");
    Ok(())
}

fn procspawn_pool() -> Result<Turn> {
    let pool = procspawn::Pool::new(1)?;
    let turn = meter::repeat(work::small(|message| Ok(pool.spawn(message, |same| same).join()?)));
    pool.shutdown();
    turn
}
