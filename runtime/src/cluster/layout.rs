//! The roles of a cluster, and the addresses of their members.

use crate::error::{Error, Result};
use std::ops::Range;

/// Each role with one address for each member. A member's *place* is its position among them all.
#[derive(Clone, Debug, Default)]
pub(super) struct Layout(pub(super) Vec<(String, Vec<String>)>);

impl Layout {
    /// The role and the index of each member, by place.
    pub(super) fn members(&self) -> impl Iterator<Item = (&str, usize)> {
        self.0
            .iter()
            .flat_map(|(role, addresses)| (0..addresses.len()).map(move |at| (&**role, at)))
    }

    pub(super) fn addresses(&self, role: &str) -> &[String] {
        self.0.iter().find(|(name, _)| name == role).map_or(&[], |(_, addresses)| addresses)
    }

    /// The places of a role's members. `asker` is named in the error if there are none.
    pub(super) fn places(&self, role: &str, asker: &str) -> Result<Range<usize>> {
        let Some(first) = self.members().position(|(name, _)| name == role) else {
            let manned = self.0.iter().filter(|(_, addresses)| !addresses.is_empty());
            let roles = manned.map(|(name, _)| format!("`{name}`")).collect::<Vec<_>>().join(", ");
            return Err(Error::config(format!(
                "`{asker}` names the role `{role}`, which no member has; the roles are {roles}"
            )));
        };
        Ok(first..first + self.addresses(role).len())
    }

    pub(super) fn place(&self, role: &str, index: usize, asker: &str) -> Result<usize> {
        let mut places = self.places(role, asker)?;
        let last = places.len() - 1;
        places.nth(index).ok_or_else(|| {
            Error::config(format!(
                "`{asker}` names {role}-{index}, but the last one is {role}-{last}"
            ))
        })
    }

    /// Why no role of this name can be added, if that is so.
    pub(super) fn objection(&self, role: &str) -> Option<String> {
        if role.is_empty() {
            return Some("a role needs a name".into());
        }
        let repeated = self.0.iter().any(|(name, _)| name == role);
        repeated.then(|| format!("the role `{role}` is given twice"))
    }
}
