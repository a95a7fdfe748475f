//! The memory that a process has filled for itself, in memory or in swap.
//!
//! Address space that is only reserved does not count, nor do code, mapped files and shared memory.
//! Pages that a fork still shares with its origin count for both.

pub(crate) use system::{Footprint, descendants};

#[cfg(target_os = "linux")]
mod system {
    use crate::sys::unix::move_above_stdio;
    use crate::sys::unix::usage::{is_own_procfs, total};
    use nix::errno::Errno;
    use nix::libc;
    use std::fs::{self, File};
    use std::io::{self, Read, Seek};
    use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

    /// It holds its file open, and so works on once this process may open no other.
    pub(crate) struct Footprint {
        file: File,
        directory: String,
        /// The lines of that file which add up to the footprint.
        lines: &'static [&'static str],
    }

    impl Footprint {
        pub(crate) fn of(pid: u32) -> io::Result<Self> {
            let directory = format!("/proc/{}", name_in_procfs(pid)?);
            let open = |name, lines| {
                let file = move_above_stdio(File::open(format!("{directory}/{name}"))?)?;
                io::Result::Ok(Self { file: file.into(), directory: directory.clone(), lines })
            };
            let counters = open("status", &["RssAnon:", "VmSwap:", "HugetlbPages:", "VmPTE:"])?;
            if total(&counters.text(), &["RssAnon:"]).is_some() {
                return Ok(counters);
            }
            // gVisor and Linux before 4.5 have no such counter, and go through the pages.
            open("smaps", &["Anonymous:", "Swap:"])
        }

        /// Its size, or zero once the process has ended. A figure up to `bound` may be too high.
        pub(crate) fn bytes(&self, _bound: u64) -> u64 {
            total(&self.text(), self.lines).or_else(|| self.of_other_thread()).unwrap_or(0)
        }

        /// The file shows no memory once the main thread has ended, although others may go on.
        fn of_other_thread(&self) -> Option<u64> {
            let mut threads = fs::read_dir(format!("{}/task", self.directory)).ok()?.flatten();
            threads
                .find_map(|thread| total(&fs::read(thread.path().join("status")).ok()?, self.lines))
        }

        fn text(&self) -> Vec<u8> {
            let mut file = &self.file;
            let mut text = Vec::with_capacity(4096);
            let _ = file.rewind().and_then(|()| file.read_to_end(&mut text));
            text
        }
    }

    /// In the `/proc` of an outer pid namespace a process has another number, which its pidfd shows.
    fn name_in_procfs(pid: u32) -> io::Result<String> {
        if pid == std::process::id() {
            return Ok("self".into());
        } else if is_own_procfs() {
            return Ok(pid.to_string());
        }
        // SAFETY: the call takes two integers.
        let opened = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) })?;
        // SAFETY: the descriptor is new, so nobody else owns it.
        let pidfd = unsafe { OwnedFd::from_raw_fd(opened as RawFd) };
        let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd()))?;
        let number = info.lines().find_map(|line| line.strip_prefix("Pid:"));
        Ok(number.ok_or(io::ErrorKind::NotFound)?.trim().into())
    }

    /// The children of a process, their children, and so on.
    pub(crate) fn descendants(pid: u32) -> Vec<u32> {
        let mut found = children(pid);
        if !found.is_empty() && !is_own_procfs() {
            return Vec::new();
        }
        let mut next = 0;
        while let Some(&parent) = found.get(next) {
            found.extend(children(parent));
            next += 1;
        }
        found
    }

    fn children(pid: u32) -> Vec<u32> {
        let mut children = Vec::new();
        for thread in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
            let list = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            children.extend(list.split_whitespace().flat_map(str::parse::<u32>));
        }
        children
    }
}

#[cfg(target_vendor = "apple")]
mod system {
    use nix::libc;
    use std::{io, mem};

    pub(crate) struct Footprint(u32);

    /// `struct proc_regioninfo`.
    #[repr(C)]
    struct Region {
        protection: u32,
        max_protection: u32,
        inheritance: u32,
        flags: u32,
        offset: u64,
        behavior_wired_and_tag: [u32; 3],
        pages_resident: u32,
        pages_shared_now_private: u32,
        pages_swapped_out: u32,
        pages_dirtied: u32,
        rest: [u32; 7],
        address: u64,
        size: u64,
    }

    impl Footprint {
        pub(crate) fn of(pid: u32) -> io::Result<Self> {
            Ok(Self(pid))
        }

        /// Its size, or zero once the process has ended. A figure up to `bound` may be too high.
        pub(crate) fn bytes(&self, bound: u64) -> u64 {
            // What macOS charges to the process is quick to read, but includes shared memory.
            let charged = crate::sys::usage_of(self.0).private_memory.unwrap_or(0);
            if charged <= bound { charged } else { charged.min(self.in_private_regions()) }
        }

        fn in_private_regions(&self) -> u64 {
            let mut pages = 0;
            let mut address = 0;
            while let Some(region) = self.region_from(address) {
                let is_shared = region.inheritance == libc::VM_INHERIT_SHARE as u32;
                if !is_shared && region.protection & libc::VM_PROT_WRITE as u32 != 0 {
                    pages += u64::from(region.pages_resident) + u64::from(region.pages_swapped_out);
                }
                address = region.address + region.size;
            }
            // SAFETY: the call takes an integer.
            pages * unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64
        }

        /// The region that holds `address`, or else the next.
        fn region_from(&self, address: u64) -> Option<Region> {
            const PROC_PIDREGIONINFO: libc::c_int = 7;
            const SIZE: libc::c_int = size_of::<Region>() as libc::c_int;
            // SAFETY: the struct holds only integers, and the call writes at most `SIZE` bytes.
            unsafe {
                let mut region: Region = mem::zeroed();
                let into = (&raw mut region).cast();
                let pid = self.0.cast_signed();
                let written = libc::proc_pidinfo(pid, PROC_PIDREGIONINFO, address, into, SIZE);
                (written == SIZE && region.size > 0).then_some(region)
            }
        }
    }

    /// They are not looked for here.
    pub(crate) fn descendants(_pid: u32) -> Vec<u32> {
        Vec::new()
    }
}

#[cfg(target_os = "freebsd")]
mod system {
    use nix::libc;
    use std::{io, slice};

    pub(crate) struct Footprint(u32);

    impl Footprint {
        pub(crate) fn of(pid: u32) -> io::Result<Self> {
            Ok(Self(pid))
        }

        /// Its size, or zero once the process has ended. FreeBSD does not tell what is in swap.
        pub(crate) fn bytes(&self, _bound: u64) -> u64 {
            // Our shared memory looks like the heap, but that it is left out of core dumps.
            let is_private = |entry: &&libc::kinfo_vmentry| {
                [libc::KVME_TYPE_DEFAULT, libc::KVME_TYPE_SWAP].contains(&entry.kve_type)
                    && entry.kve_flags & libc::KVME_FLAG_NOCOREDUMP == 0
            };
            let mut count = 0;
            // SAFETY: the call gives null, or `count` entries that are the caller's to free.
            unsafe {
                let start = libc::kinfo_getvmmap(self.0.cast_signed(), &mut count);
                if start.is_null() {
                    return 0;
                }
                let entries = slice::from_raw_parts(start, count as usize).iter();
                let pages: u64 =
                    entries.filter(is_private).map(|entry| entry.kve_resident as u64).sum();
                libc::free(start.cast());
                pages * libc::sysconf(libc::_SC_PAGESIZE) as u64
            }
        }
    }

    /// They are not looked for here.
    pub(crate) fn descendants(_pid: u32) -> Vec<u32> {
        Vec::new()
    }
}
