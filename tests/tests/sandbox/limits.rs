//! Memory of any kind counts, and the parent holds no more than it is told to.

use crate::probe::*;
use procworker::{ErrorKind, Sandbox, Sealed, Spec, worker};
use procworker_tests::*;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd};
use std::{hint, mem, ptr, thread};

const MIB: usize = 1 << 20;

/// Makes a memory file of 16 MiB.
fn filled() -> File {
    // SAFETY: the name ends with a NUL, and the descriptor is new.
    let mut file = unsafe { File::from_raw_fd(libc::memfd_create(c"hoard".as_ptr(), 0)) };
    for _ in 0..16 {
        file.write_all(&[1; MIB]).unwrap();
    }
    file
}

fn map(len: usize, flags: i32, fd: i32) -> bool {
    // SAFETY: the kernel chooses the address, and nothing uses the mapping.
    unsafe { libc::mmap(ptr::null_mut(), len, libc::PROT_READ, flags, fd, 0) != libc::MAP_FAILED }
}

/// Repeats what takes 16 MiB until it has 512, and waits.
fn hoard(take: impl Fn()) -> bool {
    for _ in 0..32 {
        take();
    }
    forever()
}

#[test]
fn memory_of_any_kind_meets_the_limit() {
    let ways: [(&str, Deed); 6] = [
        ("the heap", |_| hoard(|| mem::forget(hint::black_box(vec![1u8; 16 * MIB])))),
        ("open files", |_| hoard(|| mem::forget(filled()))),
        ("one mapped page of each file", |_| {
            hoard(|| assert!(map(1, libc::MAP_SHARED, filled().as_raw_fd())))
        }),
        ("sealed buffers", |_| {
            hoard(|| mem::forget(Sealed::from_slice(&vec![1u8; 16 * MIB]).unwrap()))
        }),
        ("files that it has opened anew", |_| {
            hoard(|| {
                let file = filled();
                mem::forget(
                    File::open(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap_or(file),
                );
            })
        }),
        ("the heap, once the main thread has ended", |_| {
            thread::spawn(|| {
                eventually("the main thread has ended", || {
                    std::fs::read_link("/proc/self/exe").is_err()
                });
                hoard(|| mem::forget(hint::black_box(vec![1u8; 16 * MIB])))
            });
            // SAFETY: this ends the one thread, whose stack nothing else uses.
            unsafe { libc::syscall(libc::SYS_exit, 0) == 0 }
        }),
    ];
    for (place, deed) in ways {
        for spec in both_ways(confined().memory_limit(128 << 20)) {
            let error = spec.spawn().unwrap().attempt(deed).unwrap_err();
            assert!(error.hit_memory_limit(), "{place}: {error:?}");
        }
    }
}

#[test]
fn it_cannot_take_what_nothing_would_count() {
    let maps_with_no_file: Deed = |_| map(MIB, libc::MAP_SHARED | libc::MAP_ANONYMOUS, -1);
    assert!(ProbeProxy::new().spawn().unwrap().attempt(maps_with_no_file).unwrap());
    let probe = confined().spawn().unwrap();
    assert!(!probe.attempt(maps_with_no_file).unwrap());
    let fills_past_the_end: Deed = |_| {
        // SAFETY: the call takes integers.
        succeeds(unsafe {
            libc::fallocate(filled().as_raw_fd(), libc::FALLOC_FL_KEEP_SIZE, 0, 32 << 20)
        })
    };
    assert!(ProbeProxy::new().spawn().unwrap().attempt(fills_past_the_end).unwrap());
    assert!(!probe.attempt(fills_past_the_end).unwrap());
    let runs_out_of_buffers = |_| {
        let error =
            (0..65).map(|_| Sealed::from_slice(&[0u8])).collect::<Result<Vec<_>, _>>().unwrap_err();
        error.to_string().contains("at most 64 buffers") && Sealed::from_slice(&[0u8]).is_ok()
    };
    assert!(probe.attempt(runs_out_of_buffers).unwrap());
    let runs_out_of_threads = |_| {
        let start = |_: &u32| thread::Builder::new().stack_size(64 << 10).spawn(forever).is_ok();
        (0..2000).take_while(start).count() == 1023
    };
    assert!(probe.attempt(runs_out_of_threads).unwrap());
}

#[test]
fn the_limits_are_set_unless_the_spec_has_its_own() {
    assert!(format!("{:?}", confined()).contains("timeout: Some(60s)"));
    let spec = ProbeProxy::new().timeout(ms(5)).sandbox(Sandbox::new());
    assert!(format!("{spec:?}").contains("timeout: Some(5ms)"));
    let takes_five_gibibytes = |_| {
        mem::forget(hint::black_box(vec![1u8; 5 << 30]));
        forever()
    };
    // It needs that much free memory.
    if std::env::var_os("PROCWORKER_TEST_LARGE").is_some() {
        expect(
            confined().spawn().unwrap().attempt(takes_five_gibibytes),
            ErrorKind::Died,
            "limit of 4096 MiB",
        );
    }
}

type Page = [[u128; 16]; 16];

#[worker]
struct Maker;

#[worker]
impl Maker {
    pub fn buffer(&self, len: usize) -> Sealed<u8> {
        Sealed::from_slice(&vec![7; len]).unwrap()
    }

    pub fn gaps(&self, count: usize) -> Gaps {
        Gaps::Written(count)
    }

    pub fn tell_of_gaps(&self, count: usize, tell: impl FnOnce(Gaps)) {
        tell(Gaps::Written(count));
    }
}

/// A byte for each is written, and a page for each is read.
#[derive(serde::Deserialize)]
#[serde(from = "Vec<Option<Page>>")]
enum Gaps {
    Written(usize),
    Read(usize),
}

impl From<Vec<Option<Page>>> for Gaps {
    fn from(pages: Vec<Option<Page>>) -> Self {
        Self::Read(pages.len())
    }
}

impl serde::Serialize for Gaps {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let (Self::Written(count) | Self::Read(count)) = *self;
        to.collect_seq((0..count).map(|_| None::<u8>))
    }
}

fn maker() -> Spec<Maker> {
    Spec::from_fn((), |()| Maker).sandbox(Sandbox::new())
}

#[test]
fn a_small_message_cannot_decode_to_a_huge_value() {
    fn check(maker: MakerProxy) {
        assert!(matches!(maker.gaps(100).unwrap(), Gaps::Read(100)));
        expect(maker.gaps(MIB / 2), ErrorKind::TooLarge, "more memory than `max_message`");
        expect(
            maker.tell_of_gaps(MIB / 2, |_| ()),
            ErrorKind::TooLarge,
            "more memory than `max_message`",
        );
    }
    check(maker().max_message(MIB).spawn().unwrap());
    in_a_holder(&maker().max_message(MIB), check);
}

#[test]
fn its_buffers_count_against_max_message_and_not_against_it_once_they_are_the_callers() {
    let maker = maker().max_message(16 * MIB).memory_limit(128 << 20).spawn().unwrap();
    expect(maker.buffer(16 * MIB + 1), ErrorKind::TooLarge, "`max_message`");
    let kept = Vec::from_iter((0..80).map(|_| maker.buffer(4 * MIB).unwrap()));
    assert!(kept.iter().all(|buffer| buffer.len() == 4 * MIB && buffer[4 * MIB - 1] == 7));
}
