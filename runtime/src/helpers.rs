//! A few threads for work that may block, which neither the monitor nor the holder of a lock can do.

use crate::sync::lock;
use crate::sys::ProcessLocal;
use crate::sys::thread::{self, Role};
use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

#[derive(Default)]
struct Helpers {
    queue: Mutex<Queue>,
    has_job: Condvar,
}

#[derive(Default)]
struct Queue {
    /// The jobs that no thread has begun.
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
    /// How many of those wait for a job.
    idle: usize,
}

/// The most helper threads. They are enough that a few slow launches hold up no other, and so few
/// that restarting a large group needs hardly more of the system's resources than the group does.
const MOST_THREADS: usize = 4;
/// A thread waits this long for another job, and then ends. So an idle program has none.
const LINGER: Duration = Duration::from_millis(10);

static HELPERS: ProcessLocal<Helpers> = ProcessLocal::new();

/// Runs `job` on a helper. It fails only if there is none, and none can be started.
pub(crate) fn offload(job: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let helpers = HELPERS.get();
    let mut queue = lock(&helpers.queue);
    let has_idle = queue.idle > queue.jobs.len();
    if !has_idle && queue.threads < MOST_THREADS {
        match thread::spawn("procworker-job", Role::Background, || helpers.work()) {
            Ok(_) => queue.threads += 1,
            Err(error) if queue.threads == 0 => return Err(error),
            Err(_) => {}
        }
    }
    queue.jobs.push_back(Box::new(job));
    drop(queue);
    if has_idle {
        helpers.has_job.notify_one();
    }
    Ok(())
}

impl Helpers {
    fn work(&self) {
        while let Some(job) = self.next_job() {
            let _ = catch_unwind(AssertUnwindSafe(job));
        }
    }

    fn next_job(&self) -> Option<Box<dyn FnOnce() + Send>> {
        let mut queue = lock(&self.queue);
        queue.idle += 1;
        let waited = self.has_job.wait_timeout_while(queue, LINGER, |queue| queue.jobs.is_empty());
        let (mut queue, _) = waited.unwrap_or_else(PoisonError::into_inner);
        queue.idle -= 1;
        let job = queue.jobs.pop_front();
        if job.is_none() {
            queue.threads -= 1;
        }
        job
    }
}

/// Work that may block for a moment. It is a future, and takes no helper thread while it awaits
/// something.
pub(crate) struct Job {
    work: Mutex<Option<Pin<Box<dyn Future<Output = ()> + Send>>>>,
    /// How many polls the work is owed. The thread that raises this from zero makes them all, so no
    /// two threads poll at once.
    polls: AtomicUsize,
}

impl Job {
    /// The work begins when the job is [run](Self::run) or woken.
    pub(crate) fn new(work: impl Future<Output = ()> + Send + 'static) -> Arc<Self> {
        Arc::new(Self { work: Mutex::new(Some(Box::pin(work))), polls: AtomicUsize::new(0) })
    }

    /// Does on this thread as much as can be done now.
    pub(crate) fn run(self: Arc<Self>) {
        if self.polls.fetch_add(1, SeqCst) > 0 {
            return;
        }
        let waker = Waker::from(self.clone());
        loop {
            let mut context = Context::from_waker(&waker);
            // Work that has finished is dropped here, and later polls find nothing to do.
            lock(&self.work).take_if(|work| work.as_mut().poll(&mut context).is_ready());
            if self.polls.fetch_sub(1, SeqCst) == 1 {
                return;
            }
        }
    }
}

impl Wake for Job {
    fn wake(self: Arc<Self>) {
        let job = self.clone();
        if offload(|| job.run()).is_err() {
            // No helper can be had. Holding this thread up is better than losing the work.
            self.run();
        }
    }
}
