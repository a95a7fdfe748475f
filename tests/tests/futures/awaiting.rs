//! All that can be awaited, and how it shares an executor with other tasks.

use crate::env::*;
use futures_lite::{StreamExt, future};
use procworker::{Batch, ErrorKind, Fd, Shared, Supervisor, Task};
use procworker_tests::*;
use tokio::runtime::Builder;

/// Spawning the future also shows that it is `Send`.
fn on_every_executor<F: Future<Output = ()> + Send + 'static>(test: impl Fn() -> F) {
    for mut builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        let runtime = builder.build().unwrap();
        runtime.block_on(runtime.spawn(test())).unwrap();
    }
    future::block_on(test());
}

#[test]
fn a_group_lives_its_whole_life_without_blocking() {
    in_both_modes(|place| {
        on_every_executor(|| async move {
            let envs = Supervisor::start(vec![place(EnvProxy::new()); 3]).await.unwrap();
            assert_eq!(envs[1].send().step().await.unwrap(), 1);
            assert_eq!(envs.send_all().step().await.unwrap(), [1, 2, 1]);
            assert!(envs[0].send().echo(vec![7; 5 << 20]).await.unwrap() == vec![7; 5 << 20]);
            let sum = envs.send_all().step().fold(0, |sum, reply| sum + reply.result.unwrap());
            assert_eq!(sum.await, 7);
            envs.stop(PATIENCE).await.unwrap();
            assert!(envs.iter().all(|env| !env.handle().is_alive()));
        });
    });
}

#[test]
fn polling_does_not_block_and_a_dropped_future_leaves_the_worker_usable() {
    on_every_executor(|| async {
        let env = EnvProxy::new().start().await.unwrap();
        let (held, release) = gate();
        assert!(future::poll_once(env.send().hold(Fd(held))).await.is_none());
        assert!(future::poll_once(env.send().echo(vec![1; 2 << 20])).await.is_none());
        assert!(
            future::poll_once(Batch::from_iter([env.send().step()]).into_future()).await.is_none()
        );
        let (step, ()) = future::zip(env.send().step(), async { drop(release) }).await;
        assert_eq!(step.unwrap(), 2);
    });
}

#[test]
fn a_start_can_be_dropped_or_fail() {
    on_every_executor(|| async {
        let (held, _release) = gate();
        let stuck = EnvProxy::after(Fd(held)).grace(std::time::Duration::MAX);
        assert!(future::poll_once(stuck.start()).await.is_none());
        let error = Supervisor::start([stuck, EnvProxy::broken()]).await.unwrap_err();
        assert_eq!((error.kind(), error.worker()), (ErrorKind::Panicked, Some("Env-1")));
    });
}

#[test]
fn a_batch_has_its_deadline_without_a_timer_of_the_executors() {
    on_every_executor(|| async {
        let env = EnvProxy::new().start().await.unwrap();
        let (held, _release) = gate();
        let error =
            Batch::from_iter([env.send().hold(Fd(held))]).timeout(ms(20)).await.unwrap_err();
        assert_eq!((error.kind(), error.state_lost()), (ErrorKind::Timeout, false));
    });
}

#[test]
fn a_task_can_be_awaited() {
    on_every_executor(|| async {
        let task = Task::new(6, |n: u32| n * 7).start().await.unwrap();
        assert_eq!(task.await.unwrap(), 42);
    });
}

#[test]
fn many_tasks_and_a_blocking_thread_share_one_worker() {
    let env = EnvProxy::new().spawn().unwrap();
    let runtime = Builder::new_multi_thread().build().unwrap();
    let spawn = |env: EnvProxy| {
        runtime.spawn(async move {
            for _ in 0..200 {
                env.send().step().await.unwrap();
            }
        })
    };
    let tasks: Vec<_> = vec![env.clone(); 20].into_iter().map(spawn).collect();
    for _ in 0..1000 {
        env.step().unwrap();
    }
    for task in tasks {
        runtime.block_on(task).unwrap();
    }
    assert_eq!(env.step().unwrap(), 5001);
}

#[test]
fn a_loop_of_quick_calls_lets_other_tasks_run() {
    let env = EnvProxy::new().spawn().unwrap();
    let runtime = Builder::new_current_thread().build().unwrap();
    // Once it has crossed, a call that names it need not wait for the answers before it.
    let published = Shared::zeroed(1).unwrap();
    env.publish(published.clone()).unwrap();
    let steps = runtime.block_on(async {
        let other = tokio::spawn(async {});
        let mut steps = 0;
        while !other.is_finished() && steps < 10_000 {
            // The count is published only after the step has been answered. With the reply in the ring,
            // nothing but fairness can make the await give way.
            let step = env.send().step();
            let publishing = env.send().publish(published.clone());
            // This reads nothing from the worker's ring.
            eventually("it has stepped", || published.read(..).unwrap()[0] > steps);
            steps = step.await.unwrap();
            publishing.detach();
        }
        steps
    });
    // It is at most about 1,024. A reply that the monitor happens to have read is given at once, whatever the count.
    assert!(steps < 10_000, "another task never ran");
}

#[test]
fn a_reply_that_is_known_to_be_ready_is_always_there_at_the_first_poll() {
    let env = EnvProxy::new().spawn().unwrap();
    for expected in 1..1000 {
        let step = env.send().step();
        assert!(step.wait(PATIENCE));
        assert_eq!(future::block_on(future::poll_once(step)).unwrap().unwrap(), expected);
    }
}
