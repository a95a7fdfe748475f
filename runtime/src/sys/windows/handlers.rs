//! A thread of a worker process, which tells the parent where the worker crashed or is stuck.
//!
//! A thread that crashes may have no stack left, so it only wakes this one and waits. Nothing here
//! allocates, since another thread may have stopped with the heap locked.

use super::control::Control;
use super::object::{self, Event, this_process};
use super::status::{ABORTED, Crash, KILLED, STACK_OVERFLOW};
use super::thread::{self, Role};
use super::unwind::{Context, Frames, Suspended};
use super::{Resource, is_lack_of_memory};
use crate::sys::Verdicts;
use crate::sys::report::Tag;
use crate::sys::stack::StackText;
use std::ffi::c_int;
use std::fmt::Write;
use std::io;
use std::os::windows::io::AsRawHandle;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use windows_sys::Win32::Foundation::{GetLastError, WAIT_OBJECT_0};
use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, SetConsoleCtrlHandler};
use windows_sys::Win32::System::Diagnostics::Debug::{
    AddVectoredExceptionHandler, CONTEXT, EXCEPTION_CONTINUE_SEARCH, EXCEPTION_POINTERS,
    SEM_FAILCRITICALERRORS, SEM_NOGPFAULTERRORBOX, SetErrorMode, SetUnhandledExceptionFilter,
};
use windows_sys::Win32::System::Threading::{
    GetCurrentThread, INFINITE, SetProcessShutdownParameters, SetThreadStackGuarantee, Sleep,
    TerminateProcess, WaitForMultipleObjects,
};

/// Gets the attention of the parent's reactor.
#[derive(Debug)]
pub(crate) struct Doorbell(pub(super) Event);

impl Doorbell {
    /// How many resources `Process::tie` gives.
    pub(crate) const RESOURCES: usize = 4;

    pub(crate) fn ring(&self) {
        self.0.set();
    }
}

struct Reporter {
    control: Control,
    doorbell: Arc<Doorbell>,
    main_thread: Resource,
    stack_request: Event,
    verdicts: Box<dyn Verdicts>,
    /// Set by the first thread to crash, once it has filled in the two fields below.
    crashed: Event,
    crash: OnceLock<Crash>,
    registers: AtomicPtr<CONTEXT>,
}

static REPORTER: OnceLock<Reporter> = OnceLock::new();

/// It must be called on the main thread.
pub(super) fn install(
    control: Control,
    doorbell: Arc<Doorbell>,
    stack_request: Event,
    verdicts: Box<dyn Verdicts>,
) -> io::Result<()> {
    const SIGABRT: c_int = 22;
    /// The lowest level that is meant for programs. As Windows shuts down, it ends those last.
    const ENDED_LAST: u32 = 0x100;
    unsafe extern "C" {
        fn signal(signal: c_int, handler: extern "C" fn(c_int)) -> usize;
    }
    // SAFETY: the call gives a constant.
    let main_thread = object::copy(unsafe { GetCurrentThread() })?;
    let crashed = Event::new()?;
    let reporter = REPORTER.get_or_init(|| Reporter {
        control,
        doorbell,
        main_thread,
        stack_request,
        verdicts,
        crashed,
        crash: OnceLock::new(),
        registers: AtomicPtr::default(),
    });
    thread::spawn("procworker-report", Role::Background, || reporter.run())?;
    // SAFETY: the handlers are functions of the executable, which stays loaded.
    unsafe {
        // Room for the handler, once this thread has used up the rest.
        SetThreadStackGuarantee(&mut (32 << 10));
        SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
        AddVectoredExceptionHandler(0, Some(on_any_exception));
        SetUnhandledExceptionFilter(Some(on_unhandled_exception));
        signal(SIGABRT, on_c_abort);
        SetConsoleCtrlHandler(Some(on_console_event), 1);
        SetProcessShutdownParameters(ENDED_LAST, 0);
    }
    Ok(())
}

/// Sends `message` to the parent, if this is a worker process and there is room.
pub(crate) fn send_report(message: &[u8]) {
    if let Some(reporter) = REPORTER.get() {
        let _ = reporter.control.send(message, &[]);
        reporter.doorbell.ring();
    }
}

/// Reports the abort that this thread's panic is about to end in, since Rust's runs no handler.
pub(crate) fn before_panic_aborts() {
    Crash { code: ABORTED, panicking: true, out_of_memory: false }.send();
    send_stack(Tag::LastStack, &Context::here().frames());
}

impl Crash {
    fn send(self) {
        let [a, b, c, d, e, f] = self.to_bytes();
        send_report(&[Tag::Crash as u8, a, b, c, d, e, f]);
    }
}

impl Reporter {
    fn run(&self) {
        let events = [&self.crashed, &self.stack_request].map(|event| event.0.as_raw_handle());
        // SAFETY: the handles stay open. Of two that are set, the call takes the first.
        while unsafe { WaitForMultipleObjects(2, events.as_ptr(), 0, INFINITE) }
            == WAIT_OBJECT_0 + 1
        {
            let main_thread = Suspended::new(&self.main_thread);
            let frames = main_thread.as_ref().map(Suspended::frames).unwrap_or_default();
            if self.verdicts.is_given_up() {
                // The thread stays suspended, so that its method does not carry on.
                send_stack(Tag::LastStack, &frames);
                end(KILLED);
            }
            drop(main_thread);
            send_stack(Tag::Stack, &frames);
        }
        let Some(crash) = self.crash.get() else { return };
        crash.send();
        // SAFETY: the thread that crashed keeps them on its stack, and waits until the process ends.
        send_stack(Tag::LastStack, &Context(unsafe { *self.registers.load(SeqCst) }).frames());
        end(crash.code);
    }
}

fn send_stack(tag: Tag, frames: &Frames) {
    let mut message = StackText::new();
    let _ = message.write_char(char::from(tag as u8));
    frames.write(&mut message);
    send_report(message.bytes());
}

/// A filter would run only after a search of the stack, for which an overflow leaves no room.
unsafe extern "system" fn on_any_exception(exception: *mut EXCEPTION_POINTERS) -> i32 {
    // SAFETY: the system describes an exception that is under way.
    unsafe {
        if (*(*exception).ExceptionRecord).ExceptionCode.cast_unsigned() == STACK_OVERFLOW {
            on_unhandled_exception(exception);
        }
    }
    EXCEPTION_CONTINUE_SEARCH
}

unsafe extern "system" fn on_unhandled_exception(exception: *const EXCEPTION_POINTERS) -> i32 {
    // SAFETY: the system describes an exception that is under way.
    let exception = unsafe { &*exception };
    // SAFETY: such a description has a record.
    let code = unsafe { (*exception.ExceptionRecord).ExceptionCode };
    crash(code.cast_unsigned(), exception.ContextRecord)
}

/// Swallows a Ctrl-Break that was meant for all programs on the console. Children do not inherit this.
unsafe extern "system" fn on_console_event(event: u32) -> i32 {
    let is_terminated = REPORTER.get().is_some_and(|reporter| reporter.verdicts.is_terminated());
    (event == CTRL_BREAK_EVENT && !is_terminated).into()
}

extern "C" fn on_c_abort(_: c_int) {
    let mut context = Context::here();
    crash(ABORTED, &raw mut context.0)
}

fn crash(code: u32, registers: *mut CONTEXT) -> ! {
    static IS_FIRST: AtomicBool = AtomicBool::new(true);
    // SAFETY: the call reads a word of this thread's.
    let out_of_memory = is_lack_of_memory(unsafe { GetLastError() });
    if let Some(reporter) = REPORTER.get().filter(|_| IS_FIRST.swap(false, SeqCst)) {
        reporter.crash.get_or_init(|| Crash {
            code,
            panicking: std::thread::panicking(),
            out_of_memory,
        });
        reporter.registers.store(registers, SeqCst);
        reporter.crashed.set();
    }
    // Walking a damaged process can hang.
    // SAFETY: the call takes an integer.
    unsafe { Sleep(1000) };
    end(code)
}

/// Ends the process, and runs no more of its code.
pub(super) fn end(code: u32) -> ! {
    // SAFETY: it ends the process.
    unsafe { TerminateProcess(this_process(), code) };
    std::process::abort()
}
