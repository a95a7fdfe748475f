//! Starts a worker from a program that links nothing else; the twin of `lean_command`.

use std::hint::black_box;

use meter::work::{self, Small};
use meter::{Result, check};
use procworker::worker;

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
}

fn main() -> Result {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let turn = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["spawn", ballast] => {
            let _ballast = black_box(vec![1u8; ballast.parse()?]);
            meter::repeat(work::small(|message| Ok(MirrorProxy::new().spawn()?.small(message)?)))?
        }
        ["idle"] => {
            let mirror = MirrorProxy::new().spawn()?;
            check(mirror.small([1.0; 4])? == [1.0; 4])?;
            meter::idle()?
        }
        _ => return Err("usage: lean_worker spawn BALLAST_BYTES | idle".into()),
    };
    println!("{turn}");
    Ok(())
}
