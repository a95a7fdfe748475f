//! Moves a template's heap to huge pages. A fork copies one entry for each page, so this makes the fork of a
//! large heap some thirty times as quick.

use nix::libc;
use std::ops::Range;
use std::time::{Duration, Instant};
use std::{fs, ptr};

/// This advice came with Linux 6.1, and the libc crate lacks it for musl.
const MADV_COLLAPSE: libc::c_int = 25;
/// The time counts against the `start_timeout`. The pages that have not been moved by then stay as they are.
const LONGEST: Duration = Duration::from_secs(10);

/// Does nothing where the kernel has no huge pages, or none to spare.
pub(super) fn collapse_heap() {
    let size = fs::read_to_string("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size");
    let Some(size) = size.ok().and_then(|size| size.trim().parse::<usize>().ok()) else { return };
    let began = Instant::now();
    let maps = fs::read("/proc/self/smaps").unwrap_or_default();
    for range in filled_ranges(&String::from_utf8_lossy(&maps), size) {
        let whole_blocks = range.start.next_multiple_of(size)..range.end - range.end % size;
        for start in whole_blocks.step_by(size) {
            if began.elapsed() > LONGEST {
                return;
            }
            // A huge page fills the gaps too, which would cost memory.
            if is_nearly_full(start, size) {
                // SAFETY: this advice changes the contents of no memory.
                unsafe { libc::madvise(ptr::without_provenance_mut(start), size, MADV_COLLAPSE) };
            }
        }
    }
}

/// The mappings in `smaps` that have no file, and of which at least half of `size` bytes are filled.
fn filled_ranges(smaps: &str, size: usize) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    let mut current = None;
    for line in smaps.lines() {
        match Vec::from_iter(line.split_whitespace())[..] {
            ["Anonymous:", kib, "kB"]
                if kib.parse().is_ok_and(|kib: usize| kib << 10 >= size / 2) =>
            {
                ranges.extend(current.take());
            }
            [range, "rw-p", _, _, "0", ..] => current = parse_range(range),
            [first, ..] if !first.ends_with(':') => current = None,
            _ => {}
        }
    }
    ranges
}

fn parse_range(text: &str) -> Option<Range<usize>> {
    let (start, end) = text.split_once('-')?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}

fn is_nearly_full(start: usize, size: usize) -> bool {
    // SAFETY: the call takes an integer.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let mut pages = vec![0u8; size / page];
    // SAFETY: the call writes one byte for each page of the range, or fails if that is not mapped.
    unsafe { libc::mincore(ptr::without_provenance_mut(start), size, pages.as_mut_ptr()) };
    let missing = pages.iter().filter(|page| *page & 1 == 0).count();
    missing <= pages.len() / 16
}

#[test]
fn only_filled_private_mappings_without_a_file_are_found() {
    let smaps = "1000-9000 rw-p 00000000 00:00 0   [heap]\nRss: 8 kB\nAnonymous: 8 kB\nVmFlags: rd\n\
                 a000-b000 rw-p 00000000 00:00 0\nAnonymous: 0 kB\n\
                 c000-f000 rw-p 00001000 fe:00 77  /a file\nAnonymous: 8 kB\n\
                 10000-20000 rw-p 00000000 00:00 0\nAnonymous: 4 kB\n";
    assert_eq!(filled_ranges(smaps, 8 << 10), [0x1000..0x9000, 0x10000..0x20000]);
}
