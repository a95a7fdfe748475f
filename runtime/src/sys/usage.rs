//! What a child uses of the machine.

use std::time::Duration;

/// What a child uses of the machine. A figure is `None` if the system will not tell it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    /// The bytes that it has in memory and shares with no other process.
    pub(crate) private_memory: Option<u64>,
    /// How long all of its threads have run, in its own code and in the kernel.
    pub(crate) cpu_time: Option<Duration>,
}

/// Runs `look`, and also gives the pause after which it has taken a twentieth of this thread's time. On
/// some systems a look at a process goes through all of its pages.
pub(crate) fn paced<T>(look: impl FnOnce() -> T) -> (T, Duration) {
    let start = super::imp::thread_time();
    let found = look();
    (found, super::imp::thread_time().saturating_sub(start) * 19)
}

#[cfg(test)]
mod tests {
    use crate::sys::usage_of;
    use std::io::{self, BufRead, BufReader, Write};
    use std::process::{self, Command, Stdio};
    use std::time::Duration;
    use std::{env, hint};

    const IS_CHILD: &str = "PROCWORKER_TEST_USAGE_CHILD";
    const HOARD: u64 = 64 << 20;
    const WORK: Duration = Duration::from_millis(50);

    /// Says that it is ready, and waits for a line or for the end of its input.
    fn pause() {
        println!("ready");
        io::stdin().read_line(&mut String::new()).unwrap();
    }

    fn be_the_child() {
        pause();
        let hoard = vec![1u8; HOARD as usize];
        let cpu_time = || usage_of(process::id()).cpu_time.unwrap();
        let start = cpu_time();
        while cpu_time() < start + WORK {}
        pause();
        hint::black_box(hoard);
    }

    #[test]
    fn the_usage_of_a_child_grows_by_what_it_takes() {
        if env::var_os(IS_CHILD).is_some() {
            return be_the_child();
        }
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["the_usage_of_a_child_grows_by_what_it_takes", "--nocapture"]);
        command.env(IS_CHILD, "1").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut pauses = lines.map(Result::unwrap).filter(|line| line.ends_with("ready"));

        pauses.next().unwrap();
        let before = usage_of(child.id());
        writeln!(child.stdin.as_mut().unwrap()).unwrap();
        pauses.next().unwrap();
        let after = usage_of(child.id());
        assert!(child.wait().unwrap().success());

        assert!(after.cpu_time.unwrap() >= before.cpu_time.unwrap() + WORK / 2, "{after:?}");
        if cfg!(target_os = "freebsd") {
            assert_eq!(after.private_memory, None);
        } else {
            let growth = after.private_memory.unwrap() - before.private_memory.unwrap();
            assert!((HOARD / 2..HOARD * 2).contains(&growth), "{before:?}, then {after:?}");
        }
    }

    #[test]
    fn a_number_that_is_no_process_has_no_usage() {
        for pid in [0, u32::MAX] {
            let usage = usage_of(pid);
            assert_eq!(usage.private_memory, None);
            assert_eq!(usage.cpu_time, None);
        }
    }
}
