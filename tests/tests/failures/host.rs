//! Runs part of a test as a program of its own, whose end and whose stderr the test can look at.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};

/// A program that leads its own process group, as a shell's job does.
pub struct Host {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

const MARKER: &str = "FAILURES_TEST_HOST";

/// Starts this binary again for the calling test alone, which runs `body` when it gets here.
pub fn host<F: FnOnce()>(body: F) -> Host {
    if std::env::var_os(MARKER).is_some() {
        // A shell's background job inherits it ignored.
        #[cfg(unix)]
        crate::signals::set_action(libc::SIGINT, libc::SIG_DFL);
        body();
        std::process::exit(0);
    }
    let test = std::any::type_name::<F>().split_once("::").unwrap().1.replace("::{{closure}}", "");
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([&test, "--exact", "--nocapture"]).env(MARKER, "1");
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    Host { stdout: BufReader::new(child.stdout.take().unwrap()), child }
}

/// In the host, or in one of its workers: gives numbers to [`Host::hear`].
pub fn tell(numbers: &[u32]) {
    println!("told: {numbers:?}");
}

/// In the host: blocks until the test calls [`Host::finish`].
pub fn await_finish() {
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

impl Host {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn hear(&mut self) -> Vec<u32> {
        for line in (&mut self.stdout).lines() {
            if let Some((_, numbers)) = line.unwrap().split_once("told: ") {
                return serde_json::from_str(numbers).unwrap();
            }
        }
        panic!("the host ended early: {:?}", self.finish());
    }

    /// Signals the whole group, as a terminal does.
    #[cfg(unix)]
    pub fn signal_group(&self, signal: i32) {
        // SAFETY: the call takes two integers, and the group is this test's own.
        assert_eq!(unsafe { libc::killpg(self.pid().cast_signed(), signal) }, 0);
    }

    /// Waits for its end, and for that of all who share its stderr. Gives what they wrote there.
    pub fn finish(&mut self) -> (ExitStatus, String) {
        drop(self.child.stdin.take());
        let stderr = std::io::read_to_string(self.child.stderr.take().unwrap()).unwrap();
        (self.child.wait().unwrap(), stderr)
    }

    #[track_caller]
    pub fn succeeds_quietly(&mut self) {
        let (status, stderr) = self.finish();
        assert!(status.success() && stderr.is_empty(), "{status}\n{stderr}");
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
