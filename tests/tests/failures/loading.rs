//! Taking the stack of a worker that is loading or unloading a library does it no harm.

use crate::fixtures::run;
use crate::risky::{Scratch, assert_has, stack, stuck_in_the_simulator};
use procworker::{ErrorKind, Fd, worker};
use procworker_tests::*;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::hint::black_box;
use std::io::PipeReader;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

#[worker]
struct Loader;

#[worker]
impl Loader {
    pub fn new() -> Self {
        Self
    }

    pub fn load(&self, library: &Path) -> bool {
        loads_and_unloads(&c_string(library))
    }

    /// Returns once the other thread is in the loader, where it stays until the FIFO is closed.
    pub fn load_aside(&self, fifo: PathBuf) -> Fd<File> {
        let name = c_string(&fifo);
        std::thread::spawn(move || loads_and_unloads(&name));
        Fd(hold(&fifo))
    }

    pub fn reload_until(&self, library: &Path, gate: Fd<PipeReader>) {
        let name = c_string(library);
        let waiter = std::thread::spawn(|| pass(gate.0));
        while !waiter.is_finished() {
            assert!(loads_and_unloads(&name));
        }
    }

    /// Takes and releases the lock on the list of libraries, far more often than loading does.
    pub fn list_until(&self, gate: Fd<PipeReader>) {
        extern "C" fn stop(_: *mut libc::dl_phdr_info, _: usize, _: *mut libc::c_void) -> i32 {
            1
        }
        let waiter = std::thread::spawn(|| pass(gate.0));
        while !waiter.is_finished() {
            // SAFETY: the callback uses none of its arguments.
            unsafe { libc::dl_iterate_phdr(Some(stop), std::ptr::null_mut()) };
        }
    }

    pub fn call_into(&self, library: &Path) {
        // SAFETY: the library is that of `library`, whose function has this type.
        unsafe {
            let library = libc::dlopen(c_string(library).as_ptr(), libc::RTLD_NOW);
            let function = libc::dlsym(library, c"waits_in_c".as_ptr());
            std::mem::transmute::<*mut libc::c_void, extern "C" fn()>(function)();
        }
    }

    pub fn hang(&self) {
        stuck_in_the_simulator();
    }
}

fn c_string(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap()
}

#[inline(never)]
fn loads_and_unloads(name: &CStr) -> bool {
    // SAFETY: these tests' libraries have no initializers, and nothing of them is kept.
    black_box(unsafe {
        let library = libc::dlopen(name.as_ptr(), libc::RTLD_NOW);
        !library.is_null() && libc::dlclose(library) == 0
    })
}

/// A file that the loader waits to read, with its lock held.
fn fifo(scratch: &Scratch) -> PathBuf {
    let path = scratch.0.join("slow.so");
    run(Command::new("mkfifo").arg(&path));
    path
}

/// Waits until the loader has opened the FIFO.
fn hold(fifo: &Path) -> File {
    File::options().write(true).open(fifo).unwrap()
}

fn library(scratch: &Scratch, hash_style: &str) -> PathBuf {
    let source = scratch.0.join("small.c");
    let library = scratch.0.join("small.so");
    std::fs::write(&source, "int pause(void); void waits_in_c(void) { for (;;) pause(); }")
        .unwrap();
    let options = ["-shared", "-fPIC", &format!("-Wl,--hash-style={hash_style}"), "-o"];
    run(Command::new("cc").args(options).args([&library, &source]));
    library
}

#[test]
fn a_worker_gives_its_stack_and_carries_on_while_another_thread_loads() {
    let scratch = Scratch::new("aside");
    let worker = LoaderProxy::new().spawn().unwrap();
    let _held = worker.load_aside(fifo(&scratch)).unwrap();
    let _call = worker.send().hang();
    // Once it sleeps, its stack has a frame of the C library's, which has to be looked up.
    eventually("it sleeps", || {
        let stack = worker.handle().stack_trace().unwrap();
        stack.contains("stuck_in_the_simulator") && stack.contains("nanosleep")
    });
}

#[test]
fn an_overrun_has_its_stack_while_another_thread_loads() {
    let scratch = Scratch::new("overrun");
    let worker = LoaderProxy::new().spawn().unwrap();
    let _held = worker.load_aside(fifo(&scratch)).unwrap();
    let error = worker.with_timeout(ms(500)).hang().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
    assert_has(stack(&error), "stuck_in_the_simulator");
}

#[test]
fn a_worker_that_waits_in_the_loader_says_so() {
    let scratch = Scratch::new("waiting");
    let worker = LoaderProxy::new().spawn().unwrap();
    let fifo = fifo(&scratch);
    let call = worker.send().load(&fifo);
    let held = hold(&fifo);
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let unwinder = maps.split_whitespace().find(|path| path.contains("/libgcc_s")).unwrap();
    let imports = run(Command::new("nm").args(["-D", unwinder]));
    let is_lock_free = imports.contains("_dl_find_object");
    let expected = if is_lock_free { "loads_and_unloads" } else { "and the stack goes on" };
    assert_has(worker.handle().stack_trace().unwrap(), expected);
    drop(held);
    assert!(!call.recv().unwrap());
}

#[test]
fn a_worker_that_loads_and_unloads_survives_any_number_of_looks() {
    let scratch = Scratch::new("reloading");
    let worker = LoaderProxy::new().spawn().unwrap();
    let (gate, opener) = gate();
    let call = worker.send().reload_until(&library(&scratch, "gnu"), Fd(gate));
    for _ in 0..2000 {
        worker.handle().stack_trace().unwrap();
    }
    drop(opener);
    call.recv().unwrap();
}

#[test]
fn so_does_one_that_lists_its_libraries() {
    let worker = LoaderProxy::new().spawn().unwrap();
    let (gate, opener) = gate();
    let call = worker.send().list_until(Fd(gate));
    for _ in 0..500 {
        worker.handle().stack_trace().unwrap();
    }
    drop(opener);
    call.recv().unwrap();
}

#[test]
fn a_library_that_only_the_worker_has_loaded_gives_its_symbols() {
    for hash_style in ["gnu", "sysv"] {
        let scratch = Scratch::new(hash_style);
        let worker = LoaderProxy::new().spawn().unwrap();
        let library = library(&scratch, hash_style);
        let _call = worker.send().call_into(&library);
        let mut stack = String::new();
        eventually("it waits", || {
            stack = worker.handle().stack_trace().unwrap();
            stack.contains("pause")
        });
        assert_has(stack, ": waits_in_c\n        at ");
        worker.handle().kill();
    }
}
