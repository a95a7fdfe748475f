//! The Landlock rules: which files a worker can open, make and remove.
//!
//! The filter covers all that later versions of Landlock have added, so the first version is enough.

use crate::error::{Error, Result};
use crate::sys::unix::move_above_stdio;
use crate::sys::{Policy, refused};
use landlock::{ABI, Access, AccessFs, BitFlags, PathBeneath, PathFd, Ruleset, make_bitflags};
use landlock::{RulesetAttr, RulesetCreatedAttr, RulesetError};
use nix::libc;
use nix::sys::stat::fstat;
use std::os::fd::OwnedFd;
use std::path::Path;

/// The latest version whose rights are known to leave a worker what it is granted.
const LATEST: u8 = 5;

const READ: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | ReadDir});

/// A worker may make no link, pipe or socket, which would be a trap for whoever reads the folder afterwards.
const WRITE: BitFlags<AccessFs> = make_bitflags!(AccessFs::{
    ReadFile | ReadDir | WriteFile | Truncate | MakeReg | MakeDir | RemoveFile | RemoveDir | Refer
});

/// What any worker may open, if it is there.
const DEVICES: [(&str, BitFlags<AccessFs>); 3] =
    [("/dev/null", WRITE), ("/dev/random", READ), ("/dev/urandom", READ)];

/// What the C library reads when it is first needed, and any worker may. Without its time zones it would take
/// local time for UTC, and without its encodings a parser may fall back on tables that give other characters.
const C_LIBRARY_DATA: [&str; 7] = [
    "/etc/localtime",
    "/usr/share/zoneinfo",
    "/usr/lib/locale",
    "/usr/lib/gconv",
    "/usr/lib64/gconv",
    "/usr/lib/x86_64-linux-gnu/gconv",
    "/usr/lib/aarch64-linux-gnu/gconv",
];

/// The ruleset for `policy`, which also lets a template look at its `own` files.
pub(super) fn ruleset(policy: &Policy, own: &[PathFd]) -> Result<OwnedFd> {
    let abi = ABI::from(i32::from(policy.landlock_abi.unwrap_or(LATEST).min(LATEST)));
    let missing = || {
        Error::config(
            "a sandbox needs Linux 5.14 or later, with Landlock among its security modules",
        )
    };
    if abi == ABI::Unsupported {
        return Err(missing());
    }
    let mut grants = Vec::new();
    for (paths, access) in [(&policy.read, READ), (&policy.write, WRITE)] {
        for path in paths {
            grants.push((open(path)?, access));
        }
    }
    for (path, access) in DEVICES.into_iter().chain(C_LIBRARY_DATA.map(|path| (path, READ))) {
        if let Ok(file) = PathFd::new(path) {
            grants.push((file, access));
        }
    }
    let grants = grants.iter().map(|(file, access)| (file, *access));
    let own = own.iter().map(|file| {
        (file, if is_folder(file) { AccessFs::ReadDir.into() } else { AccessFs::ReadFile.into() })
    });
    let ruleset = build(abi, grants.chain(own));
    let ruleset = ruleset.map_err(|error| Error::config(format!("Landlock: {error}")))?;
    move_above_stdio(ruleset.ok_or_else(missing)?).map_err(refused("making its sandbox"))
}

/// `None` if the kernel has no Landlock.
fn build<'a>(
    abi: ABI,
    grants: impl Iterator<Item = (&'a PathFd, BitFlags<AccessFs>)>,
) -> Result<Option<OwnedFd>, RulesetError> {
    let mut ruleset = Ruleset::default().handle_access(AccessFs::from_all(abi))?.create()?;
    for (file, access) in grants {
        let possible =
            if is_folder(file) { AccessFs::from_all(abi) } else { AccessFs::from_file(abi) };
        ruleset = ruleset.add_rule(PathBeneath::new(file, access & possible))?;
    }
    Ok(ruleset.into())
}

/// What a template reads to learn whether it can be forked, and to move its heap to huge pages.
pub(super) fn files_of_template(pid: u32) -> Vec<PathFd> {
    let own = ["fd", "task", "maps", "smaps"].map(|name| format!("/proc/{pid}/{name}"));
    let page_size = "/sys/kernel/mm/transparent_hugepage/hpage_pmd_size".into();
    own.into_iter().chain([page_size]).filter_map(|path| PathFd::new(path).ok()).collect()
}

fn open(path: &Path) -> Result<PathFd> {
    PathFd::new(path)
        .map_err(|error| Error::config(format!("its sandbox's grant is void: {error}")))
}

fn is_folder(file: &PathFd) -> bool {
    fstat(file).is_ok_and(|stat| stat.st_mode & libc::S_IFMT == libc::S_IFDIR)
}
