//! What Zenoh needs from the file system. It has no socket files on Windows.

use crate::error::Result;
use crate::sys::unique_number;
use std::fs::File;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::windows::fs::OpenOptionsExt;
use std::path::PathBuf;
use windows_sys::Win32::Storage::FileSystem::{
    FILE_ATTRIBUTE_TEMPORARY, FILE_FLAG_DELETE_ON_CLOSE,
};

/// Whether Zenoh has socket files here, and the most bytes in the path of one.
pub(crate) const HAS_SOCKET_FILES: bool = false;
pub(crate) const LONGEST_SOCKET_PATH: usize = 107;

/// Where the nodes of a group on this machine listen.
pub(crate) struct LocalEndpoints;

impl LocalEndpoints {
    pub(crate) fn create() -> Result<Self> {
        Ok(Self)
    }

    pub(crate) fn endpoint(&self, _index: usize) -> String {
        "tcp://127.0.0.1:0".into()
    }
}

/// A few bytes in the user's own temporary directory. Windows deletes the file when this is dropped
/// or the process ends, and writes it to the disk only if memory runs short.
pub(crate) struct Secret {
    path: PathBuf,
    _file: File,
}

impl Secret {
    pub(crate) fn new(text: &str) -> io::Result<Self> {
        let path = std::env::temp_dir().join(format!("procworker-{:x}", unique_number()));
        let mut options = File::options();
        options.attributes(FILE_ATTRIBUTE_TEMPORARY).custom_flags(FILE_FLAG_DELETE_ON_CLOSE);
        let mut file = options.write(true).create_new(true).open(&path)?;
        file.write_all(text.as_bytes())?;
        Ok(Self { path, _file: file })
    }

    pub(crate) fn path(&self) -> String {
        self.path.display().to_string()
    }
}

/// Windows has no list of a process's sockets, so Zenoh's `SO_LINGER` stays.
pub(crate) fn stop_lingering(_local: SocketAddr, _remote: SocketAddr) {}

// No endpoint has a path here, so these two are never reached.

pub(crate) fn is_other_file(_path: &str) -> bool {
    false
}

pub(crate) fn make_private(_path: &str) -> io::Result<()> {
    Ok(())
}
