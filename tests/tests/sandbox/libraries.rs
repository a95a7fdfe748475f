//! The system's own zlib, libpng, libjpeg, libxml2 and SQLite work with no grant, and are refused no system call.
//!
//! The example `service` has Lua.

use crate::probe::*;
use procworker::{Sandbox, Task};
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// Whether the fixture's function gives zero. It gets the path of a file that holds `secret`.
fn call(function: &std::ffi::CStr, aim: Aim) -> bool {
    let secret = std::ffi::CString::new(aim.folder.join("secret").to_str().unwrap()).unwrap();
    // SAFETY: the fixture is preloaded, and each of its functions has this type.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, function.as_ptr());
        assert!(!symbol.is_null());
        let function: extern "C" fn(*const libc::c_char) -> i32 = std::mem::transmute(symbol);
        function(secret.as_ptr()) == 0
    }
}

/// False if the machine lacks their headers.
fn build_fixture(folder: &Path) -> bool {
    fs::write(folder.join("libraries.c"), include_str!("libraries.c")).unwrap();
    let flags = "-shared -fPIC -I/usr/include/libxml2 libraries.c -o libraries.so -lz -lpng -ljpeg -lxml2 -lsqlite3";
    let built = Command::new("cc").args(flags.split(' ')).current_dir(folder).output().unwrap();
    let is_required = std::env::var_os("PROCWORKER_TEST_LIBRARIES").is_some();
    assert!(built.status.success() || !is_required, "{}", String::from_utf8_lossy(&built.stderr));
    built.status.success()
}

struct Counter;
static RECORDS: AtomicUsize = AtomicUsize::new(0);

impl log::Log for Counter {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }
    fn log(&self, record: &log::Record<'_>) {
        eprintln!("{}", record.args());
        RECORDS.fetch_add(1, SeqCst);
    }
    fn flush(&self) {}
}

#[test]
fn they_do_their_work_and_an_entity_reads_no_file() {
    let folder = tempfile::tempdir().unwrap();
    if !build_fixture(folder.path()) {
        return eprintln!(
            "skipped: the headers of zlib, libpng, libjpeg, libxml2 or SQLite are missing"
        );
    }
    fs::write(folder.path().join("secret"), "secret").unwrap();
    let task = Task::new(Aim { folder: folder.path().into(), ..Aim::default() }, |aim| {
        log::set_logger(&Counter).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
        let spec = ProbeProxy::new().env("LD_PRELOAD", aim.folder.join("libraries.so"));
        let leaks: Deed = |aim| call(c"entity_reads_file", aim);
        assert!(spec.spawn().unwrap().can(leaks, &aim));
        for spec in both_ways(spec.sandbox(Sandbox::new())) {
            let probe = spec.spawn().unwrap();
            assert!(probe.can(|aim| call(c"zlib_round_trip", aim), &aim));
            assert!(probe.can(|aim| call(c"png_round_trip", aim), &aim));
            assert!(probe.can(|aim| call(c"jpeg_round_trip", aim), &aim));
            assert!(probe.can(|aim| call(c"xml_is_parsed", aim), &aim));
            assert!(probe.can(|aim| call(c"shift_jis_is_parsed", aim), &aim));
            assert!(probe.can(|aim| call(c"sqlite_sorts_in_memory", aim), &aim));
            assert!(!probe.can(leaks, &aim));
            // Nor is procworker itself refused anything.
            assert!(probe.can(|aim| procworker::object(Probe).can(|_| true, &aim), &aim));
        }
        assert_eq!(RECORDS.load(SeqCst), 0);
    });
    task.forward_logs(false).spawn().and_then(Task::join).unwrap();
}

#[test]
fn local_time_is_that_of_the_workers_time_zone() {
    let is_in_tokyo: Deed = |_| {
        // SAFETY: zeroes are a valid `tm`, and the call writes only to that.
        unsafe {
            let mut time: libc::tm = std::mem::zeroed();
            libc::localtime_r(&0, &mut time);
            time.tm_hour == 9
        }
    };
    let spec = ProbeProxy::new().env("TZ", "Asia/Tokyo");
    if !spec.spawn().unwrap().attempt(is_in_tokyo).unwrap() {
        return eprintln!("skipped: the machine has no time zones");
    }
    for spec in both_ways(spec.sandbox(Sandbox::new())) {
        assert!(spec.spawn().unwrap().attempt(is_in_tokyo).unwrap());
    }
}
