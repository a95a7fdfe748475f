//! A child process in a job object of its own, which ends it and its children once that is closed.

use super::Resource;
use super::control::{self, Control, Peer};
use super::entry::{Entry, MARKER};
use super::launch::launch;
use super::object::{self, Event, check, own};
use super::pipe::{self, Purpose};
use super::reactor::Registration;
use super::refusals::Refusals;
use super::status::{KILLED, Status};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::command::{PROGRAM_MARKER, not_run};
use crate::sys::{Command, Notifier, VERSION, program, refused};
use std::os::windows::io::AsRawHandle;
use std::sync::Arc;
use std::time::Duration;
use std::{io, ptr};
use windows_sys::Win32::Foundation::{ERROR_INVALID_PARAMETER, FILETIME, STILL_ACTIVE};
use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, GenerateConsoleCtrlEvent};
use windows_sys::Win32::System::JobObjects::{
    CreateJobObjectW, JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION,
    JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE, JOB_OBJECT_LIMIT_PROCESS_MEMORY,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation,
    SetInformationJobObject, TerminateJobObject,
};
use windows_sys::Win32::System::Threading::{
    GetExitCodeProcess, GetProcessTimes, OpenProcess, PROCESS_QUERY_LIMITED_INFORMATION,
    PROCESS_SYNCHRONIZE, TerminateProcess,
};

/// A worker's process. Dropping it kills it.
#[derive(Debug)]
pub(crate) struct Process {
    /// This field comes first, since its registrations must be dropped before the handle is.
    ties: Option<Ties>,
    handle: Arc<Resource>,
    job: Resource,
    /// Only a process that has a memory limit has this.
    refusals: Option<Refusals>,
    id: u32,
}

#[derive(Debug)]
struct Ties {
    _registrations: [Registration; 2],
    _doorbell: Event,
    stack_request: Event,
}

impl Process {
    /// Starts this program for `entry` to take over, or another, and blocks until it runs. It then waits
    /// for a first message from the `Control`.
    pub(crate) fn spawn(entry: &'static Entry, recipe: Command<'_>) -> Result<(Self, Control)> {
        let (program, marker) = match recipe.executable {
            Some(executable) => (&*executable.path, (PROGRAM_MARKER, VERSION.into())),
            None => {
                let own = program::path().map_err(|cause| Error::new(ErrorKind::Spawn, cause))?;
                (own, (MARKER, entry.marker()))
            }
        };
        let [ours, theirs] = pipe::pair(Purpose::Messages).map_err(refused("making its pipe"))?;
        let job = make_job().map_err(refused("making its job object"))?;
        let (handle, id) = launch(program, &recipe, marker, theirs, &job)
            .map_err(|error| not_run(program, recipe.current_dir, &error))?;
        let handle = Arc::new(handle);
        let control = Control::new(ours, Peer::Child(handle.clone()));
        Ok((Self { ties: None, handle, job, refusals: None, id }, control))
    }

    /// Has the system keep the process to so many bytes. True, since a job's limit counts what is used.
    pub(crate) fn limit_memory(&mut self, bytes: u64) -> io::Result<bool> {
        self.refusals = Some(Refusals::of(&self.job)?);
        set_limits(&self.job, Some(bytes))?;
        Ok(true)
    }

    /// Has `notifier` told of its doorbell and its end. The first message must carry the resources,
    /// for `Takeover::set_up`.
    pub(crate) fn tie(&mut self, _: &Control, notifier: &Notifier) -> io::Result<Vec<Resource>> {
        let doorbell = Event::new()?;
        let stack_request = Event::new()?;
        let [parent, root] = control::ancestors_of_child()?;
        let theirs = vec![doorbell.0.try_clone()?, stack_request.0.try_clone()?, parent, root];
        let _registrations = [
            Registration::each_time(&doorbell.0, notifier)?,
            Registration::once(&self.handle, notifier)?,
        ];
        self.ties = Some(Ties { _registrations, _doorbell: doorbell, stack_request });
        Ok(theirs)
    }

    pub(crate) fn id(&self) -> u32 {
        self.id
    }

    /// A process cannot leave its job.
    pub(crate) fn has_hung_up(&mut self) -> bool {
        false
    }

    /// Whether the notifier is told of the end itself.
    pub(crate) fn tells_of_exit(&self) -> bool {
        true
    }

    /// Asks it and its children to end, with Ctrl-Break. A program with no console cannot ask.
    pub(crate) fn terminate(&self) {
        // SAFETY: the call takes two integers. The handle keeps the id from being reused.
        let ask = || unsafe { GenerateConsoleCtrlEvent(CTRL_BREAK_EVENT, self.id) } != 0;
        if exit_code(&self.handle).is_none() && !ask() {
            self.kill();
        }
    }

    pub(crate) fn kill(&self) {
        // SAFETY: the handles are open. Wine gives a process that is killed through its job no code.
        unsafe {
            TerminateProcess(self.handle.as_raw_handle(), KILLED);
            TerminateJobObject(self.job.as_raw_handle(), KILLED);
        }
    }

    /// Has the main thread's stack reported. An error says why it is known that it will not be.
    pub(crate) fn request_stack(&self) -> Result<(), &'static str> {
        let ties = self.ties.as_ref().ok_or("it is still loading")?;
        ties.stack_request.set();
        Ok(())
    }

    /// If the child has ended, kills what is left of its job.
    pub(crate) fn try_reap(&mut self) -> Option<Status> {
        let has_ended = object::wait(&self.handle, Duration::ZERO);
        let was_refused =
            self.refusals.as_mut().is_some_and(|refusals| refusals.has_recent(self.id));
        if !has_ended {
            return None;
        }
        let code = exit_code(&self.handle).unwrap_or(STILL_ACTIVE.cast_unsigned());
        self.kill();
        Some(Status { code, was_refused })
    }

    /// Windows leaves nothing of a process that has to be reaped.
    pub(crate) fn follow_groups(&mut self, _report: &[u8]) {}

    /// Kills the child, and blocks until it has ended.
    pub(crate) fn abort(self) {
        self.kill();
        object::wait(&self.handle, Duration::MAX);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn make_job() -> io::Result<Resource> {
    // SAFETY: the handle is new.
    let job = unsafe { own(CreateJobObjectW(ptr::null(), ptr::null())) }?;
    set_limits(&job, None)?;
    Ok(job)
}

/// The limit counts the private memory that each process in the job has committed.
fn set_limits(job: &Resource, memory_limit: Option<u64>) -> io::Result<()> {
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    // The second flag keeps a crash from waiting for somebody to close a dialog.
    let mut flags =
        JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
    if let Some(bytes) = memory_limit {
        // Less than a page is refused.
        limits.ProcessMemoryLimit = bytes.max(64 << 10) as usize;
        flags |= JOB_OBJECT_LIMIT_PROCESS_MEMORY;
    }
    limits.BasicLimitInformation.LimitFlags = flags;
    let class = JobObjectExtendedLimitInformation;
    let from = (&raw const limits).cast();
    let size = size_of_val(&limits) as u32;
    // SAFETY: the call is told the size of what it reads.
    check(unsafe { SetInformationJobObject(job.as_raw_handle(), class, from, size) })
}

/// A process has its exit code as soon as it has begun to end.
fn exit_code(process: &Resource) -> Option<u32> {
    let mut code = STILL_ACTIVE.cast_unsigned();
    // SAFETY: the call writes one integer.
    unsafe { GetExitCodeProcess(process.as_raw_handle(), &mut code) };
    (code != STILL_ACTIVE.cast_unsigned()).then_some(code)
}

pub(super) fn open(pid: u32) -> io::Result<Resource> {
    // SAFETY: the handle is new.
    unsafe { own(OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION | PROCESS_SYNCHRONIZE, 0, pid)) }
}

/// Every process has its id from the same set.
pub(crate) fn pid_namespace() -> u64 {
    0
}

/// Whether a child is known to be on its way out.
pub(crate) fn is_exiting(pid: u32) -> bool {
    match open(pid) {
        Ok(process) => exit_code(&process).is_some(),
        Err(error) => is_gone(&error),
    }
}

/// Whether [`open`] has failed because there is no such process.
fn is_gone(error: &io::Error) -> bool {
    error.raw_os_error() == Some(ERROR_INVALID_PARAMETER.cast_signed())
}

/// When the process began, in any unit; zero if that cannot be learned. `None` once it has ended.
pub(crate) fn start_time(pid: u32) -> Option<u64> {
    let process = match open(pid) {
        Ok(process) if object::wait(&process, Duration::ZERO) => return None,
        Ok(process) => process,
        Err(error) if is_gone(&error) => return None,
        Err(_) => return Some(0),
    };
    let mut created = FILETIME::default();
    let mut exited = FILETIME::default();
    let mut kernel = FILETIME::default();
    let mut user = FILETIME::default();
    // SAFETY: the call writes these four values.
    unsafe {
        GetProcessTimes(process.as_raw_handle(), &mut created, &mut exited, &mut kernel, &mut user)
    };
    Some(u64::from(created.dwHighDateTime) << 32 | u64::from(created.dwLowDateTime))
}
