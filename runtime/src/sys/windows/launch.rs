//! Starts a process that is in its job from its first moment.
//!
//! std's `Command` cannot do that. If its caller is killed half way, the child stays suspended for
//! good, and no job has it.

use super::Resource;
use super::object::{check, own, wide};
use crate::sys::{Command, Streams};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle};
use std::path::Path;
use std::{env, io, iter, ptr};
use windows_sys::Win32::Foundation::{HANDLE, HANDLE_FLAG_INHERIT, SetHandleInformation};
use windows_sys::Win32::System::Threading::{
    CREATE_NEW_PROCESS_GROUP, CREATE_UNICODE_ENVIRONMENT, CreateProcessW,
    DeleteProcThreadAttributeList, EXTENDED_STARTUPINFO_PRESENT, InitializeProcThreadAttributeList,
    PROC_THREAD_ATTRIBUTE_HANDLE_LIST, PROC_THREAD_ATTRIBUTE_JOB_LIST, PROCESS_INFORMATION,
    STARTF_USESTDHANDLES, STARTUPINFOEXW, UpdateProcThreadAttribute,
};

/// Gives the process and its id. It inherits no handle but its three standard ones, and gets
/// `marker` beside the variables of `command`.
pub(super) fn launch(
    program: &Path,
    command: &Command<'_>,
    marker: (&str, String),
    stdin: Resource,
    job: &Resource,
) -> io::Result<(Resource, u32)> {
    let [stdout, stderr] = match &command.output {
        Streams::Inherited => {
            [inherit(io::stdout().as_handle())?, inherit(io::stderr().as_handle())?]
        }
        Streams::Discarded => [null()?, null()?],
        Streams::Piped([stdout, stderr]) => [stdout.try_clone()?, stderr.try_clone()?],
    };
    let streams = [&stdin, &stdout, &stderr].map(|stream| stream.as_raw_handle());
    let jobs = [job.as_raw_handle()];
    for stream in streams {
        // SAFETY: the handle is open.
        check(unsafe { SetHandleInformation(stream, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT) })?;
    }
    let mut attributes = Attributes::new(&[
        (PROC_THREAD_ATTRIBUTE_HANDLE_LIST, &streams),
        (PROC_THREAD_ATTRIBUTE_JOB_LIST, &jobs),
    ])?;
    let mut startup =
        STARTUPINFOEXW { lpAttributeList: attributes.0.as_mut_ptr().cast(), ..Default::default() };
    let basic = &mut startup.StartupInfo;
    basic.cb = size_of::<STARTUPINFOEXW>() as u32;
    basic.dwFlags = STARTF_USESTDHANDLES;
    basic.hStdInput = stdin.as_raw_handle();
    basic.hStdOutput = stdout.as_raw_handle();
    basic.hStdError = stderr.as_raw_handle();

    let mut line = command_line(program, command)?;
    let program = wide(program);
    let variables = variables(command, marker);
    let directory = command.current_dir.map(wide);
    let directory = directory.as_ref().map_or(ptr::null(), Vec::as_ptr);
    // Ctrl-C does not reach a new group.
    let flags =
        CREATE_NEW_PROCESS_GROUP | CREATE_UNICODE_ENVIRONMENT | EXTENDED_STARTUPINFO_PRESENT;
    let mut made = PROCESS_INFORMATION::default();
    // SAFETY: every string ends with a NUL and outlives the call, whose two handles are new.
    unsafe {
        check(CreateProcessW(
            program.as_ptr(),
            line.as_mut_ptr(),
            ptr::null(),
            ptr::null(),
            1,
            flags,
            variables.as_ptr().cast(),
            directory,
            (&raw const startup).cast(),
            &mut made,
        ))?;
        drop(own(made.hThread));
        Ok((own(made.hProcess)?, made.dwProcessId))
    }
}

/// The program and its arguments as one text, from which the C runtime gets them back.
fn command_line(program: &Path, command: &Command<'_>) -> io::Result<Vec<u16>> {
    const QUOTE: u16 = b'"' as u16;
    const BACKSLASH: u16 = b'\\' as u16;
    // A worker's name is there for lists of processes to show.
    let name = [OsString::from(command.name)];
    let args = command.executable.map_or(&name[..], |executable| &executable.args);
    let mut line = vec![QUOTE];
    line.extend(program.as_os_str().encode_wide());
    line.push(QUOTE);
    for arg in args {
        line.extend([u16::from(b' '), QUOTE]);
        // Backslashes stand for themselves, unless a quote follows them.
        let mut backslashes = 0;
        for unit in arg.encode_wide() {
            if unit == QUOTE {
                line.extend(iter::repeat_n(BACKSLASH, backslashes + 1));
            }
            backslashes = if unit == BACKSLASH { backslashes + 1 } else { 0 };
            line.push(unit);
        }
        line.extend(iter::repeat_n(BACKSLASH, backslashes));
        line.push(QUOTE);
    }
    if line.contains(&0) {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "it has a NUL in it"));
    }
    line.push(0);
    Ok(line)
}

/// A program with no console has no such stream to pass on.
fn inherit(stream: BorrowedHandle<'_>) -> io::Result<Resource> {
    match stream.try_clone_to_owned() {
        Ok(copy) if !copy.as_raw_handle().is_null() => Ok(copy),
        _ => null(),
    }
}

fn null() -> io::Result<Resource> {
    File::options().write(true).open(r"\\.\NUL").map(Resource::from)
}

/// The new process's variables, as Windows wants them: sorted, and blind to case.
fn variables(command: &Command<'_>, marker: (&str, String)) -> Vec<u16> {
    // Parts of Windows itself cannot be loaded without this one.
    let is_kept = |key: &OsString| !command.env_clear || key.eq_ignore_ascii_case("SystemRoot");
    let inherited = env::vars_os().filter(|(key, _)| is_kept(key));
    let all =
        inherited.chain(command.env.iter().cloned()).chain([(marker.0.into(), marker.1.into())]);
    let entry = |(mut key, value): (OsString, OsString)| {
        let order = key.to_ascii_uppercase();
        key.extend(["=".as_ref(), &*value]);
        (order, wide(key))
    };
    all.map(entry).collect::<BTreeMap<_, _>>().into_values().flatten().chain([0]).collect()
}

/// A list of attributes for a new process. It points to their values, and so borrows them.
struct Attributes<'a>(Vec<usize>, std::marker::PhantomData<&'a [HANDLE]>);

impl<'a> Attributes<'a> {
    fn new(attributes: &[(u32, &'a [HANDLE])]) -> io::Result<Self> {
        let count = attributes.len() as u32;
        let mut size = 0;
        // SAFETY: the first call gives the size that the second needs. The values outlive the list.
        unsafe {
            InitializeProcThreadAttributeList(ptr::null_mut(), count, 0, &mut size);
            let mut room = vec![0; size.div_ceil(size_of::<usize>())];
            check(InitializeProcThreadAttributeList(
                room.as_mut_ptr().cast(),
                count,
                0,
                &mut size,
            ))?;
            let mut list = Self(room, std::marker::PhantomData);
            for &(name, value) in attributes {
                check(UpdateProcThreadAttribute(
                    list.0.as_mut_ptr().cast(),
                    0,
                    name as usize,
                    value.as_ptr().cast(),
                    size_of_val(value),
                    ptr::null_mut(),
                    ptr::null(),
                ))?;
            }
            Ok(list)
        }
    }
}

impl Drop for Attributes<'_> {
    fn drop(&mut self) {
        // SAFETY: the list was initialized.
        unsafe { DeleteProcThreadAttributeList(self.0.as_mut_ptr().cast()) };
    }
}
