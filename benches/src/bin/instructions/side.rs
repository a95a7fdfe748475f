//! Single-steps the main thread of one process.

use std::thread;
use std::time::{Duration, Instant};

use meter::Result;
use nix::sys::ptrace::{self, AddressType, Options};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

/// The first two bytes of these instructions, in little-endian order.
const PAUSE: u16 = 0x90f3;
const SYSCALL: u16 = 0x050f;

/// A system call that takes longer is taken for a sleep, which only the other side can end.
const PATIENCE: Duration = Duration::from_millis(2);

/// A thread that runs only when it is given a turn.
pub struct Side {
    pub pid: Pid,
    /// Whether it is in a system call that has not returned yet.
    is_asleep: bool,
}

/// What one side did for one call.
pub struct Half {
    /// Each instruction from one pause to the next, the last look in vain included.
    pub addresses: Vec<u64>,
    /// The length of a look in vain.
    pub idle_look: usize,
}

impl Side {
    pub fn stop(pid: Pid) -> Result<Self> {
        ptrace::seize(pid, Options::PTRACE_O_EXITKILL)?;
        ptrace::interrupt(pid)?;
        waitpid(pid, None)?;
        // A system call that the stop has cut short begins again, and may well be a sleep.
        ptrace::step(pid, None)?;
        Ok(Self { pid, is_asleep: true })
    }

    /// Runs it until it waits for the other side. `None` if it made a system call instead of spinning.
    pub fn take_turn(&mut self) -> Result<Option<Half>> {
        if self.is_asleep && !self.wakes()? {
            return Ok(None);
        }
        let Some(addresses) = self.run_to_pause()? else { return Ok(None) };
        let Some(idle_look) = self.run_to_pause()? else { return Ok(None) };
        Ok(Some(Half { addresses, idle_look: idle_look.len() }))
    }

    /// Gives the address of each instruction up to the next pause. `None` after a system call.
    fn run_to_pause(&mut self) -> Result<Option<Vec<u64>>> {
        let mut addresses = Vec::new();
        loop {
            let address = ptrace::getregs(self.pid)?.rip;
            let opcode = ptrace::read(self.pid, address as AddressType)? as u16;
            // An instruction with a `rep` prefix stops after each repetition.
            if addresses.last() != Some(&address) {
                addresses.push(address);
            }
            ptrace::step(self.pid, None)?;
            if opcode == SYSCALL {
                self.is_asleep = true;
                return Ok(None);
            }
            expect_stop(waitpid(self.pid, None)?)?;
            if opcode == PAUSE {
                return Ok(Some(addresses));
            }
        }
    }

    /// Whether its system call returns soon.
    fn wakes(&mut self) -> Result<bool> {
        let start = Instant::now();
        while self.is_asleep && start.elapsed() < PATIENCE {
            match waitpid(self.pid, Some(WaitPidFlag::WNOHANG))? {
                WaitStatus::StillAlive => thread::yield_now(),
                status => {
                    expect_stop(status)?;
                    self.is_asleep = false;
                }
            }
        }
        Ok(!self.is_asleep)
    }
}

impl Half {
    pub fn count(&self) -> usize {
        self.addresses.len().saturating_sub(self.idle_look)
    }
}

fn expect_stop(status: WaitStatus) -> Result {
    match status {
        WaitStatus::Stopped(..) => Ok(()),
        other => Err(format!("a side ended while it was stepped: {other:?}").into()),
    }
}
