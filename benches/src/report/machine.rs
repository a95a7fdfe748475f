//! Describes the hardware and the versions that the figures came from.

use std::process::{Command, Stdio};
use std::{fs, thread};

use meter::Result;

use crate::program::{cargo, output, python};
use crate::units::memory;

const PYTHON_VERSIONS: &str = "
import importlib.metadata as metadata, platform
names = ('envpool', 'gymnasium', 'pufferlib', 'stable_baselines3')
peers = [d for d in metadata.distributions() if d.name in names]
print(f'Python {platform.python_version()}', *sorted(f'{d.name} {d.version}' for d in peers), sep=', ')
";

pub fn describe() -> Result<String> {
    let cores = thread::available_parallelism()?;
    let processor = field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let kibibytes = field("/proc/meminfo", "MemTotal").ok_or("/proc/meminfo has no MemTotal")?;
    let memory = memory(kibibytes.trim_end_matches(" kB").parse::<f64>()? * 1024.0);
    let is_virtual = field("/proc/cpuinfo", "flags").is_some_and(|all| all.contains("hypervisor"));
    let kind = if is_virtual { "A virtual machine" } else { "A machine" };
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let kernel = kernel.split(['-', '+', '\n']).next().unwrap_or_default();

    let rustc = output(Command::new("rustc").arg("--version"))?;
    let tree = output(cargo().args(["tree", "--package=peers", "--depth=1", "--prefix=none"]))?;
    let peers = ["iceoryx2 ", "ipc-channel ", "procspawn ", "tarpc "];
    let crates = tree.lines().filter(|line| peers.iter().any(|peer| line.starts_with(peer)));
    let mut versions: Vec<_> = crates.map(|line| line.replace(" v", " ")).collect();
    versions.extend(output(python().args(["-c", PYTHON_VERSIONS]).stderr(Stdio::null())));
    Ok(format!(
        "{kind} with {cores} cores ({processor}) and {memory}, on Linux {kernel}.\n\
         Built by {rustc}.\nPeers: {}.\n",
        versions.join(", ")
    ))
}

fn field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let (_, value) = text.lines().find(|line| line.starts_with(name))?.split_once(':')?;
    Some(value.trim().to_owned())
}
