//! The roles of a cluster, and the addresses of their members.

use crate::error::{Error, Result};
use std::ops::Range;

/// The roles in order, each with the addresses of its members. A member's *rank* is its position
/// among the members of all roles.
#[derive(Clone, Debug, Default)]
pub(super) struct Topology(pub(super) Vec<(String, Vec<String>)>);

impl Topology {
    /// The role and the index of each member, by rank.
    pub(super) fn members(&self) -> impl Iterator<Item = (&str, usize)> {
        self.0.iter().flat_map(|(role, members)| (0..members.len()).map(move |at| (&**role, at)))
    }

    pub(super) fn addresses(&self, role: &str) -> &[String] {
        self.0.iter().find(|(name, _)| name == role).map_or(&[], |(_, addresses)| addresses)
    }

    /// The ranks of a role's members. If it has none, the error names the `option` that asked.
    pub(super) fn ranks(&self, role: &str, option: &str) -> Result<Range<usize>> {
        let Some(first) = self.members().position(|(name, _)| name == role) else {
            let in_use = self.0.iter().filter(|(_, addresses)| !addresses.is_empty());
            let roles = in_use.map(|(name, _)| format!("`{name}`")).collect::<Vec<_>>().join(", ");
            return Err(Error::config(format!(
                "`{option}` names the role `{role}`, which no member has; the roles are {roles}"
            )));
        };
        Ok(first..first + self.addresses(role).len())
    }

    pub(super) fn rank(&self, role: &str, index: usize, option: &str) -> Result<usize> {
        let mut ranks = self.ranks(role, option)?;
        let last = ranks.len() - 1;
        let cause =
            || format!("`{option}` names {role}-{index}, but the last one is {role}-{last}");
        ranks.nth(index).ok_or_else(|| Error::config(cause()))
    }

    /// The reason why `role` cannot be added, or `None` if it can.
    pub(super) fn role_error(&self, role: &str) -> Option<String> {
        if role.is_empty() {
            return Some("a role needs a name".into());
        }
        let repeated = self.0.iter().any(|(name, _)| name == role);
        repeated.then(|| format!("the role `{role}` is given twice"))
    }
}
