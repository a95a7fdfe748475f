//! The lives of a service, by the ids that the keeper has given them.

use super::keeper::LifeId;
use super::life::Life;
use crate::launch::Peer;
use std::ops::{Index, IndexMut};

#[derive(Default)]
pub(super) struct Lives(Vec<Option<Box<Life>>>);

impl Lives {
    pub(super) fn insert(&mut self, life: Life) {
        let id = life.id;
        if self.0.len() <= id {
            self.0.resize_with(id + 1, || None);
        }
        self.0[id] = Some(life.into());
    }

    pub(super) fn remove(&mut self, id: LifeId) -> Box<Life> {
        let life = self.0[id].take().expect("a life ends once");
        while self.0.last().is_some_and(Option::is_none) {
            self.0.pop();
        }
        life
    }

    #[inline]
    pub(super) fn get(&self, id: LifeId) -> Option<&Life> {
        self.0.get(id)?.as_deref()
    }

    #[inline]
    pub(super) fn get_mut(&mut self, id: LifeId) -> Option<&mut Life> {
        self.0.get_mut(id)?.as_deref_mut()
    }

    /// A bound on the ids: every life's id is below it.
    #[inline]
    pub(super) fn end(&self) -> LifeId {
        self.0.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Life> {
        self.0.iter().filter_map(Option::as_deref)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Life> {
        self.0.iter_mut().filter_map(Option::as_deref_mut)
    }

    /// The life that is a session with an owner, if this is the service of a passed proxy. Such a
    /// service has no other life.
    pub(super) fn owner(&mut self) -> Option<&mut Life> {
        self.get_mut(0).filter(|life| life.peer() == Peer::Owner)
    }

    /// The life, if there is exactly one.
    pub(super) fn only(&self) -> Option<&Life> {
        let mut lives = self.iter();
        lives.next().filter(|_| lives.next().is_none())
    }
}

impl Index<LifeId> for Lives {
    type Output = Life;

    #[inline]
    fn index(&self, id: LifeId) -> &Life {
        self.get(id).expect("a life is named only until it is buried")
    }
}

impl IndexMut<LifeId> for Lives {
    #[inline]
    fn index_mut(&mut self, id: LifeId) -> &mut Life {
        self.get_mut(id).expect("a life is named only until it is buried")
    }
}
