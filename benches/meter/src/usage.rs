//! Reads the CPU time and memory of this process and all that descend from it.

use std::fs;
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use crate::Result;

/// The processes whose costs are added up.
pub struct Family(Vec<Pid>);

impl Family {
    /// This process and all that descend from it.
    pub fn with_parent() -> Result<Self> {
        let parents: Vec<_> = fs::read_dir("/proc")?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .map(Pid::from_raw)
            .filter_map(|pid| Some((pid, field(pid, "status", "PPid:").ok()?)))
            .collect();
        // Each member in turn adds its children to the end of the list.
        let mut members = vec![Pid::this()];
        let mut next = 0;
        while let Some(parent) = members.get(next).map(|pid| f64::from(pid.as_raw())) {
            members.extend(parents.iter().filter(|(_, of)| *of == parent).map(|(pid, _)| *pid));
            next += 1;
        }
        Ok(Self(members))
    }

    /// The descendants alone.
    pub fn children() -> Result<Self> {
        Ok(Self(Self::with_parent()?.0.split_off(1)))
    }

    /// CPU time so far, with that of the children already reaped. A member that has ended is among those.
    pub fn cpu(&self) -> Result<Duration> {
        let reaped = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        let reaped = (reaped.user_time() + reaped.system_time()).num_microseconds();
        let own = |pid: &Pid| Some(Duration::from(clock_getcpuclockid(*pid).ok()?.now().ok()?));
        let others = self.0.iter().filter(|pid| **pid != Pid::this());
        let total =
            self.0.iter().filter_map(own).chain(others.filter_map(reaped_by)).sum::<Duration>();
        Ok(total + Duration::from_micros(reaped.try_into()?))
    }

    /// The sum of the high-water marks in bytes, without program files, which the members share.
    pub fn peak(&self) -> Result<f64> {
        Ok(self.bytes("status", "VmHWM:")? - self.bytes("status", "RssFile:")?)
    }

    /// Anonymous and shared memory in bytes; a shared page is split between those that map it.
    pub fn held(&self) -> Result<f64> {
        Ok(self.bytes("smaps_rollup", "Pss_Anon:")? + self.bytes("smaps_rollup", "Pss_Shmem:")?)
    }

    fn bytes(&self, file: &str, name: &str) -> Result<f64> {
        self.0.iter().map(|&pid| Ok(field(pid, file, name)? * 1024.0)).sum()
    }
}

/// The CPU time of the children that another process has reaped, as a template does, in steps of 10 ms.
fn reaped_by(pid: &Pid) -> Option<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let ticks = stat.rsplit_once(") ")?.1.split(' ').skip(13).take(2);
    Some(Duration::from_millis(10 * ticks.flat_map(str::parse::<u64>).sum::<u64>()))
}

fn field(pid: Pid, file: &str, name: &str) -> Result<f64> {
    let path = format!("/proc/{pid}/{file}");
    let text = fs::read_to_string(&path)?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    Ok(value.ok_or_else(|| format!("{path} has no {name}"))?.parse()?)
}
