//! A cluster's spec as JSON, in the layout of `TF_CONFIG`.

use super::layout::Layout;
use crate::error::{Error, Result};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};
use std::fmt;

/// The variable that each member finds its configuration in.
pub(super) const VARIABLE: &str = "PROCWORKER_CLUSTER";

/// The keys of the configuration beside `cluster` and `task`.
pub(super) type Extras = Map<String, Value>;

#[derive(Serialize, Deserialize)]
struct Config {
    cluster: Roles,
    task: Option<Task>,
    #[serde(flatten)]
    extras: Extras,
}

#[derive(Serialize, Deserialize)]
struct Task {
    #[serde(rename = "type")]
    role: Option<String>,
    #[serde(default)]
    index: usize,
}

/// A layout as an object. A `serde_json::Map` would sort the roles, and hide a repeated one.
struct Roles(Layout);

/// Reads a bare spec, or a whole configuration.
pub(super) fn parse(text: &str) -> Result<(Layout, Extras)> {
    let text = text.trim_start_matches('\u{feff}');
    let refused = |error| Error::config(format!("the cluster's JSON is refused: {error}"));
    // A bare spec may have a role called `cluster`, but that holds a list.
    if !serde_json::from_str::<Value>(text).map_err(refused)?["cluster"].is_object() {
        return Ok((serde_json::from_str::<Roles>(text).map_err(refused)?.0, Extras::new()));
    }
    let Config { cluster, task, extras } = serde_json::from_str(text).map_err(refused)?;
    // TensorFlow's evaluator is the one task that stands outside its cluster.
    if let Some(role) = task.and_then(|task| task.role).filter(|role| role != "evaluator") {
        cluster.0.places(&role, "task.type")?;
    }
    Ok((cluster.0, extras))
}

/// The configuration of one member.
pub(super) fn describe(layout: &Layout, (role, index): (&str, usize), extras: &Extras) -> String {
    let task = Some(Task { role: Some(role.into()), index });
    let config = Config { cluster: Roles(layout.clone()), task, extras: extras.clone() };
    serde_json::to_string(&config).expect("its keys are strings")
}

/// The layout and the place that [`describe`] has put in this process's [`VARIABLE`].
pub(super) fn whereabouts() -> Option<(Layout, usize)> {
    let config: Config = serde_json::from_str(&std::env::var(VARIABLE).ok()?).ok()?;
    let (layout, task) = (config.cluster.0, config.task?);
    let place = layout.place(&task.role?, task.index, "task").ok()?;
    Some((layout, place))
}

impl Serialize for Roles {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.0.iter().map(|(role, addresses)| (role, addresses)))
    }
}

impl<'de> Deserialize<'de> for Roles {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Layout::default()))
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
            if let Some(objection) = self.0.objection(&role) {
                return Err(de::Error::custom(objection));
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
