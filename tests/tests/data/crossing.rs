//! A buffer crosses to a process once, and goes when its last handle does.

use procworker::{Func, Shared, worker};
#[cfg(target_os = "linux")]
use procworker_tests::*;

#[worker]
struct Keeper(Vec<Shared<u32>>);

#[worker]
impl Keeper {
    pub fn new() -> Self {
        Self(Vec::new())
    }
    pub fn first(&self, buffers: Vec<Shared<u32>>) -> Vec<u32> {
        buffers.iter().map(|buffer| buffer.read(..).unwrap()[0]).collect()
    }
    pub fn echo(&self, buffers: Vec<Shared<u32>>) -> Vec<Shared<u32>> {
        buffers
    }
    pub fn own(&mut self, value: u32) -> Shared<u32> {
        self.0.push(Shared::from_slice(&[value]).unwrap());
        self.0[0].clone()
    }
    pub fn run(&self, job: Func<(), ()>) {
        job.call(());
    }
}

#[test]
fn the_right_buffer_arrives_however_many_there_are_and_whenever_they_are_dropped() {
    let keeper = KeeperProxy::new().spawn().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut next = (0..).map(|value| (value, Shared::from_slice(&[value]).unwrap()));
    for count in [3, 70] {
        let mut buffers: Vec<_> = next.by_ref().take(count).collect();
        for _ in 0..40 {
            let calls = [(); 4].map(|()| {
                let some = (0..random.usize(..8)).map(|_| buffers[random.usize(..count)].clone());
                let (values, some): (Vec<_>, Vec<_>) = some.collect();
                let calls = (keeper.send().first(some.clone()), keeper.send().echo(some));
                buffers[random.usize(..count)] = next.next().unwrap();
                (values, calls)
            });
            for (values, (first, echo)) in calls {
                assert_eq!(first.recv().unwrap(), values);
                assert!(
                    echo.recv()
                        .unwrap()
                        .iter()
                        .map(|buffer| buffer.read(..).unwrap()[0])
                        .eq(values)
                );
            }
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn limits_on_descriptors_do_not_touch_a_buffer_that_has_crossed_either_way() {
    isolated(|()| {
        let keeper = KeeperProxy::new().spawn().unwrap();
        let ours = Shared::from_slice(&[1]).unwrap();
        let pid = keeper.handle().pid().unwrap();
        let _theirs = keeper.own(2).unwrap();
        keeper.first(vec![ours.clone()]).unwrap();
        let late = Shared::from_slice(&[3]).unwrap();
        for pid in [pid, std::process::id()] {
            allow_descriptors(pid, 3);
        }
        assert_eq!(*keeper.echo(vec![ours]).unwrap()[0].read(..).unwrap(), [1]);
        allow_descriptors(std::process::id(), 1024);
        let error = keeper.first(vec![late.clone()]).unwrap_err();
        assert!(error.to_string().contains("no descriptors are left"), "{error}");
        allow_descriptors(pid, 1024);
        assert_eq!(keeper.first(vec![late]).unwrap(), [3]);
        allow_descriptors(std::process::id(), 3);
        assert_eq!(*keeper.own(4).unwrap().read(..).unwrap(), [2]);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn an_idle_worker_lets_go_of_a_buffer_once_its_caller_has() {
    let keeper = KeeperProxy::new().spawn().unwrap();
    let buffer = Shared::zeroed(1).unwrap();
    let maps = format!("/proc/{}/maps", keeper.handle().pid().unwrap());
    let mappings = || std::fs::read_to_string(&maps).unwrap().matches(" rw-s ").count();
    let before = mappings();
    keeper.echo(vec![buffer.clone()]).unwrap();
    assert_eq!(mappings(), before + 1);
    drop(buffer);
    eventually("it is unmapped", || mappings() == before);
}

#[cfg(target_os = "linux")]
#[test]
fn buffers_and_channels_work_after_a_worker_has_given_up_file_access() {
    /// Landlock where the kernel has it, or else an empty root in a namespace of its own.
    fn give_up_files() {
        const READ_OR_WRITE_FILE_OR_DIRECTORY: u64 = 0b1110;
        // SAFETY: the calls read a rule set of the size that is stated, and two C strings.
        let is_confined = unsafe {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize);
            let rules = libc::syscall(
                libc::SYS_landlock_create_ruleset,
                &READ_OR_WRITE_FILE_OR_DIRECTORY,
                8usize,
                0,
            );
            libc::syscall(libc::SYS_landlock_restrict_self, rules, 0) == 0 || {
                libc::unshare(libc::CLONE_NEWUSER);
                libc::chroot(c"/proc/self/fdinfo".as_ptr()) == 0
            }
        };
        assert!(is_confined && std::fs::File::open("/proc/self/stat").is_err());
    }
    let workers = [(); 2].map(|()| KeeperProxy::new().spawn().unwrap());
    for worker in &workers {
        worker.run(Func::new(|()| give_up_files())).unwrap();
    }
    let buffer = Shared::<u32>::zeroed(1).unwrap();
    let (sender, receiver) = procworker::channel().unwrap();
    let die_writing = Func::with((buffer.clone(), sender), |(buffer, sender), ()| {
        for n in 0..20 {
            sender.send(vec![n; 100_000]).unwrap();
        }
        let _guard = buffer.write(..).unwrap();
        std::process::exit(1)
    });
    workers[0].run(die_writing).unwrap_err();
    let carry_on = Func::with((buffer, receiver), |(buffer, receiver), ()| {
        assert!(receiver.iter().eq((0..20u8).map(|n| vec![n; 100_000])));
        assert!(buffer.write(..).unwrap().interrupted());
    });
    workers[1].run(carry_on).unwrap();
}

#[cfg(target_os = "linux")]
#[test]
fn a_task_that_drops_its_buffer_no_longer_has_it() {
    let task = procworker::spawn(Shared::<u8>::zeroed(1).unwrap(), |buffer| {
        let mappings =
            || std::fs::read_to_string("/proc/self/maps").unwrap().matches(" rw-s ").count();
        let before = mappings();
        drop(buffer);
        before - mappings()
    });
    assert_eq!(task.unwrap().join().unwrap(), 1);
}
