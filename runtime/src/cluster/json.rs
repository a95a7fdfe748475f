//! Reads and writes a cluster's configuration as JSON, in the format of `TF_CONFIG`.

use super::topology::Topology;
use crate::error::{Error, Result};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};
use std::fmt;

/// The variable that each member finds its configuration in.
pub(super) const VARIABLE: &str = "PROCWORKER_CLUSTER";

/// The keys of the configuration beside `cluster` and `task`.
pub(super) type ExtraKeys = Map<String, Value>;

#[derive(Serialize, Deserialize)]
struct Config {
    cluster: Roles,
    task: Option<TaskId>,
    #[serde(flatten)]
    extras: ExtraKeys,
}

#[derive(Serialize, Deserialize)]
#[serde(expecting = "struct Task")]
struct TaskId {
    #[serde(rename = "type")]
    role: Option<String>,
    #[serde(default, deserialize_with = "number_or_digits")]
    index: usize,
}

/// TensorFlow takes an index in quotes too, and launchers that fill in a template write it so.
fn number_or_digits<'de, D: Deserializer<'de>>(from: D) -> Result<usize, D::Error> {
    let value = Value::deserialize(from)?;
    let digits = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().into());
    let refuse =
        |_| serde::de::Error::custom(format_args!("`task.index` is {value}; write 0 or more"));
    digits.parse().map_err(refuse)
}

/// A topology as a JSON object. A `serde_json::Map` would sort the roles, and hide a repeated one.
struct Roles(Topology);

/// Reads a bare spec, which maps roles to addresses, or a whole configuration that contains one.
pub(super) fn parse(text: &str) -> Result<(Topology, ExtraKeys)> {
    let text = text.trim_start_matches('\u{feff}');
    let refused = |error| Error::config(format!("the cluster's JSON is refused: {error}"));
    // A bare spec may have a role called `cluster`, but that holds a list.
    if !serde_json::from_str::<Value>(text).map_err(refused)?["cluster"].is_object() {
        return Ok((serde_json::from_str::<Roles>(text).map_err(refused)?.0, ExtraKeys::new()));
    }
    let Config { cluster, task, extras } = serde_json::from_str(text).map_err(refused)?;
    // TensorFlow's evaluator is the one task that stands outside its cluster.
    if let Some(role) = task.and_then(|task| task.role).filter(|role| role != "evaluator") {
        cluster.0.ranks(&role, "task.type")?;
    }
    Ok((cluster.0, extras))
}

/// The configuration of one member.
pub(super) fn describe(
    topology: &Topology,
    role: &str,
    index: usize,
    extras: &ExtraKeys,
) -> String {
    let task = Some(TaskId { role: Some(role.into()), index });
    let config = Config { cluster: Roles(topology.clone()), task, extras: extras.clone() };
    serde_json::to_string(&config).expect("its keys are strings")
}

/// Reads the topology and this process's rank from [`VARIABLE`], as [`describe`] wrote them.
pub(super) fn from_env() -> Option<(Topology, usize)> {
    let config: Config = serde_json::from_str(&std::env::var(VARIABLE).ok()?).ok()?;
    let Roles(topology) = config.cluster;
    let task = config.task?;
    let rank = topology.rank(&task.role?, task.index, "task").ok()?;
    Some((topology, rank))
}

impl Serialize for Roles {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.0.iter().map(|(role, addresses)| (role, addresses)))
    }
}

impl<'de> Deserialize<'de> for Roles {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Topology::default()))
    }
}

impl<'de> Visitor<'de> for Roles {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"an object such as {"worker": ["host:port"]}"#)
    }

    // serde_json adds the line and the column to each error.
    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(role) = map.next_key::<String>()? {
            if let Some(reason) = self.0.role_error(&role) {
                return Err(de::Error::custom(reason));
            }
            let addresses = map.next_value().map_err(|error| {
                de::Error::custom(format!("the role `{role}` needs a list of addresses: {error}"))
            })?;
            self.0.0.push((role, addresses));
        }
        if self.0.members().next().is_none() {
            return Err(de::Error::custom("the cluster has no members"));
        }
        Ok(self)
    }
}
