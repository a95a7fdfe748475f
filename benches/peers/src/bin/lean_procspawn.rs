//! Starts a process with procspawn, from a program that links no other peer.

use meter::{Result, work};

fn main() -> Result {
    procspawn::init();
    let life = |message| Ok(procspawn::spawn(message, |same| same).join()?);
    println!("{}", meter::repeat(work::small(life))?);
    Ok(())
}
