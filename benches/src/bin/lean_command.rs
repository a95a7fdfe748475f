//! Starts a copy of itself with nothing but `std`; the twin of `lean_worker`.

use std::hint::black_box;
use std::io::{Read, Write, stdin, stdout};
use std::process::{Child, Command, Stdio};

use meter::{Result, check};

/// Ends in a newline, which flushes the child's stdout.
const MESSAGE: [u8; 16] = *b"sixteen bytes..\n";

fn main() -> Result {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let turn = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve"] => return serve(),
        ["spawn", ballast] => {
            let _ballast = black_box(vec![1u8; ballast.parse()?]);
            meter::repeat(|| check(start()?.wait()?.success()))?
        }
        ["idle"] => {
            let mut child = start()?;
            let turn = meter::idle()?;
            check(child.wait()?.success())?;
            turn
        }
        _ => return Err("usage: lean_command spawn BALLAST_BYTES | idle".into()),
    };
    println!("{turn}");
    Ok(())
}

/// Returns once the child has replied. Waiting for it closes its stdin, which ends it.
fn start() -> Result<Child> {
    let mut command = Command::new("/proc/self/exe");
    let mut child = command.arg("serve").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut reply = [0; 16];
    child.stdin.as_mut().ok_or("no stdin")?.write_all(&MESSAGE)?;
    child.stdout.as_mut().ok_or("no stdout")?.read_exact(&mut reply)?;
    check(reply == MESSAGE)?;
    Ok(child)
}

fn serve() -> Result {
    let mut message = [0; 16];
    while stdin().read_exact(&mut message).is_ok() {
        stdout().write_all(&message)?;
    }
    Ok(())
}
