//! The `Cluster` builder, which holds the options and spawns the members.

use super::director::EndConditions;
use super::json::{self, ExtraKeys};
use super::status::StatusTable;
use super::topology::Topology;
use super::{Member, Run};
use crate::api::shared_setters;
use crate::data::{Pointer, self_describing_channel};
use crate::error::{Error, Result};
use crate::group::recv_all;
use crate::output::Output;
use crate::service::Options;
use crate::sys::{Port, refused};
use crate::task::{self, Task};
use crate::wire::Message;
use serde::Serialize;
use std::ffi::OsString;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::Duration;

/// Runs one function in several processes, each with a role and an index, as one run.
///
/// It is made for tests of distributed programs: any member's failure stops the rest and is named,
/// and nothing hangs for longer than the [`timeout`](Self::timeout).
///
/// ```
/// use procworker::{Cluster, Member};
///
/// let cluster = Cluster::new().role("chief", 1).role("worker", 2);
/// let run = cluster.spawn(10, |member: Member<usize>, base: usize| {
///     member.barrier().unwrap();
///     base + member.index()
/// })?;
/// let values: Vec<_> = run.join()?.values.iter().map(|given| given.value).collect();
/// assert_eq!(values, [10, 10, 11]);
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "nothing runs until `spawn` is called"]
pub struct Cluster {
    /// The roles from `from_json`, which come first and have their addresses already.
    addressed: Topology,
    /// The roles from `role` with their sizes. They get new addresses at each spawn.
    counted: Vec<(String, usize)>,
    timeout: Option<Duration>,
    max_run_time: Option<Duration>,
    leader: Option<String>,
    /// The options of each member's task.
    options: Options,
    config_var: Option<OsString>,
    extras: Result<ExtraKeys>,
}

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(200);

impl Cluster {
    /// A cluster with no roles yet.
    pub fn new() -> Self {
        let mut options = task::default_options();
        options.launch.output = Output::Prefix;
        // `Run::restart` needs the arguments again, which a plain task drops once it has started.
        options.restartable = true;
        Self {
            addressed: Topology::default(),
            counted: Vec::new(),
            timeout: None,
            max_run_time: None,
            leader: None,
            options,
            config_var: None,
            extras: Ok(ExtraKeys::new()),
        }
    }

    /// Takes the roles and addresses from `{"worker": ["host:port"]}`, or from a whole `TF_CONFIG`
    /// value, whose keys beside `cluster` and `task` are passed on to the members.
    ///
    /// The roles keep their order. Every member runs on this machine, whatever its address, and no
    /// port is reserved.
    ///
    /// # Errors
    /// `Config`, with the line and the column, for bad JSON, a repeated role or no members. Also if
    /// `task.type` is neither one of the roles nor `evaluator`.
    ///
    /// # Examples
    /// ```
    /// use procworker::{Cluster, Member};
    ///
    /// let cluster = Cluster::from_json(r#"{"worker": ["a:1"], "ps": ["b:2"]}"#)?;
    /// let run = cluster.spawn((), |member: Member<String>, ()| member.address().into())?;
    /// assert_eq!(run.join()?.values[1].value, "b:2");
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn from_json(spec: &str) -> Result<Self> {
        let (addressed, extras) = json::parse(spec)?;
        Ok(Self { addressed, extras: Ok(extras), ..Self::new() })
    }

    /// Adds `count` members called `name-0`, `name-1` and so on.
    ///
    /// Each run reserves a loopback TCP port for each of them, until it is joined or dropped. The
    /// member's server must set `SO_REUSEADDR`, as those of std, Tokio and gRPC do on Unix. Anywhere
    /// but on Linux, it must listen on exactly the member's address.
    pub fn role(mut self, name: impl Into<String>, count: usize) -> Self {
        self.counted.push((name.into(), count));
        self
    }

    /// Stops everyone and fails the run if a member still runs this long after the spawn.
    ///
    /// The default is 200 s, or none if there is a [`max_run_time`](Self::max_run_time).
    pub fn timeout(self, limit: Duration) -> Self {
        Self { timeout: Some(limit), ..self }
    }

    /// Kills the members that still run this long after the spawn, which is no failure.
    pub fn max_run_time(self, limit: Duration) -> Self {
        Self { max_run_time: Some(limit), ..self }
    }

    /// Kills the other members once all of `role` have returned, which is no failure.
    ///
    /// A member that has begun to panic or to exit by then still fails the run.
    pub fn until_exit_of(self, role: impl Into<String>) -> Self {
        Self { leader: Some(role.into()), ..self }
    }

    shared_setters! {
        /// Sets whether a member's function is run again after a crash. The default is
        /// [`Restart::never`](crate::Restart::never).
        pub fn restart;

        /// Sets what becomes of the members' stdout and stderr. The default is [`Output::Prefix`].
        pub fn output;

        /// As [`Spec::forward_logs`](crate::Spec::forward_logs), for every member.
        pub fn forward_logs;

        /// Sets a variable in every member.
        pub fn env;
    }

    fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(&mut self.options);
        self
    }

    /// Puts each member's configuration in the variable `name`, as well as in `PROCWORKER_CLUSTER`.
    ///
    /// It reads `{"cluster": {role: [addresses]}, "task": {"type": role, "index": index}}`.
    pub fn config_var(self, name: impl Into<OsString>) -> Self {
        Self { config_var: Some(name.into()), ..self }
    }

    /// Adds a key to the configuration, beside `cluster` and `task`.
    pub fn config_value(self, key: impl Into<String>, value: impl Serialize) -> Self {
        let key = key.into();
        let refused = |why| Error::config(format!("`config_value` cannot set `{key}`: {why}"));
        let extras = self.extras.and_then(|mut extras| {
            if key == "cluster" || key == "task" {
                return Err(refused("it is made from the roles".into()));
            }
            let value = serde_json::to_value(value).map_err(|error| refused(error.to_string()))?;
            extras.insert(key.clone(), value);
            Ok(extras)
        });
        Self { extras, ..self }
    }

    /// Starts the members side by side, each running `function(member, args)`.
    ///
    /// `function` is a function or a closure that captures nothing: pass what it needs in `args`.
    /// It fails the run by panicking; an `Err` that it returns is a value like any other.
    ///
    /// # Errors
    /// `Config` for no members, a repeated role, more than one `chief`, or an unknown role in
    /// `until_exit_of`. Otherwise as [`spawn`](crate::spawn); no member is then left running.
    pub fn spawn<A: Message, T: Message>(
        &self,
        args: A,
        function: fn(Member<T>, A) -> T,
    ) -> Result<Run<T>> {
        let extras = self.extras.clone()?;
        let (topology, ports) = self.assign_addresses()?;
        let leaders = self.leader.as_ref().map(|role| topology.ranks(role, "until_exit_of"));
        let conditions = EndConditions {
            leaders: leaders.transpose()?,
            timeout: self.timeout.or(self.max_run_time.is_none().then_some(DEFAULT_TIMEOUT)),
            max_run_time: self.max_run_time,
        };
        let (sender, messages) = self_describing_channel()?;
        let status = StatusTable::new(topology.members().count())?;
        let args = (Pointer::owning(function), sender, status.clone(), args);
        // All members get the same arguments, so each reads its rank from an environment variable.
        let spec =
            Task::with_options(self.options.clone(), args, |(function, sender, status, args)| {
                function.get()(Member::of_this_process(sender, status), args)
            });

        let tasks = recv_all(topology.members().map(|(role, index)| {
            let config = json::describe(&topology, role, index, &extras);
            let mut spec =
                spec.clone().name(format!("{role}-{index}")).env(json::VARIABLE, &config);
            if let Some(name) = &self.config_var {
                spec = spec.env(name, &config);
            }
            spec.start()
        }))?;
        Run::start(topology, ports, tasks, messages, status, conditions)
    }

    fn assign_addresses(&self) -> Result<(Topology, Vec<Port>)> {
        let mut topology = self.addressed.clone();
        let mut ports = Vec::new();
        for (role, count) in &self.counted {
            if let Some(reason) = topology.role_error(role) {
                return Err(Error::config(format!("`role` is refused: {reason}")));
            }
            let reserved: Result<Vec<_>, _> = (0..*count).map(|_| Port::reserve()).collect();
            let reserved = reserved.map_err(refused("reserving a port for each member"))?;
            let addresses = reserved.iter().map(|port| port.address.to_string()).collect();
            topology.0.push((role.clone(), addresses));
            ports.extend(reserved);
        }
        if topology.members().next().is_none() {
            return Err(Error::config("the cluster has no members; add some with `role`"));
        }
        match topology.addresses("chief").len() {
            0 | 1 => Ok((topology, ports)),
            count => Err(Error::config(format!("a cluster has at most one `chief`, not {count}"))),
        }
    }
}

impl Default for Cluster {
    fn default() -> Self {
        Self::new()
    }
}

// `Options` can hold the user's closures and so lacks these traits, but a cluster sets none of those.
impl UnwindSafe for Cluster {}
impl RefUnwindSafe for Cluster {}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let addressed = self.addressed.0.iter().map(|(role, addresses)| (role, addresses.len()));
        let roles = addressed.chain(self.counted.iter().map(|(role, count)| (role, *count)));
        // Variables and the configuration are left out: they are where secrets are kept.
        f.debug_struct("Cluster")
            .field("roles", &roles.collect::<Vec<_>>())
            .field("restart", &self.options.restart)
            .field("output", &self.options.launch.output)
            .finish_non_exhaustive()
    }
}
