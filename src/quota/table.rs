//! The quotas that are set. The maps share structure, as all of an image's do.

use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

/// The protocol's names for the two parts of an entity.
pub const USER: &str = "user";
pub const CLIENT_ID: &str = "client-id";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Direction {
    Produce,
    Fetch,
}

impl Direction {
    pub const ALL: [Self; 2] = [Self::Produce, Self::Fetch];

    pub fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
        }
    }
}

/// Bytes per second, indexed by `Direction`. Stored in records as it is.
pub type Rates = [Option<u64>; 2];

/// What a quota says about the user, or about the client id. Stored in records as it is.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Party {
    /// All share the quota.
    Unmentioned,
    /// Each has a quota of this size to itself.
    Default,
    Named(Arc<str>),
}

/// Whom a quota is for. Stored in records as it is.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entity {
    pub user: Party,
    pub client_id: Party,
}

impl Entity {
    pub fn text_bytes(&self) -> usize {
        let bytes = |party: &Party| if let Party::Named(name) = party { name.len() } else { 0 };
        bytes(&self.user) + bytes(&self.client_id)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
struct ByParty<T: Clone> {
    named: OrdMap<Arc<str>, T>,
    default: T,
    unmentioned: T,
}

impl<T: Clone + Default> ByParty<T> {
    fn get(&self, party: &Party) -> Option<&T> {
        match party {
            Party::Named(name) => self.named.get(name),
            Party::Default => Some(&self.default),
            Party::Unmentioned => Some(&self.unmentioned),
        }
    }

    /// `change` returns whether anything is left.
    fn edit(&mut self, party: &Party, change: impl FnOnce(&mut T) -> bool) {
        let value = match party {
            Party::Named(name) => self.named.entry(name.clone()).or_default(),
            Party::Default => &mut self.default,
            Party::Unmentioned => &mut self.unmentioned,
        };
        if let (false, Party::Named(name)) = (change(value), party) {
            self.named.remove(name);
        }
    }

    /// What may bind `name`, strongest first, each with the name unless all names share it.
    fn binding<'a>(&self, name: &'a str) -> impl Iterator<Item = (Option<&'a str>, &T)> {
        let own = self.named.get(name).into_iter().chain([&self.default]);
        own.map(move |value| (Some(name), value)).chain([(None, &self.unmentioned)])
    }

    fn iter(&self) -> impl Iterator<Item = (Party, &T)> {
        let named = self.named.iter().map(|(name, value)| (Party::Named(name.clone()), value));
        [(Party::Unmentioned, &self.unmentioned), (Party::Default, &self.default)].into_iter().chain(named)
    }
}

/// A quota, and those who draw on it together.
#[derive(Debug, PartialEq, Hash)]
pub(super) struct Share<'a> {
    user: Option<&'a str>,
    client_id: Option<&'a str>,
    pub rate: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quotas {
    /// By user, and then by client id.
    rates: ByParty<ByParty<Rates>>,
    count: usize,
    text_bytes: usize,
}

fn is_set(rates: &Rates) -> bool {
    rates.iter().any(Option::is_some)
}

impl Quotas {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn text_bytes(&self) -> usize {
        self.text_bytes
    }

    pub fn get(&self, entity: &Entity) -> Rates {
        self.rates.get(&entity.user).and_then(|of_user| of_user.get(&entity.client_id)).copied().unwrap_or_default()
    }

    /// Without any rate, the entity is removed.
    pub fn set(&mut self, entity: &Entity, rates: Rates) {
        let (was, is) = (usize::from(is_set(&self.get(entity))), usize::from(is_set(&rates)));
        self.count = self.count + is - was;
        self.text_bytes = self.text_bytes + is * entity.text_bytes() - was * entity.text_bytes();
        self.rates.edit(&entity.user, |of_user| {
            of_user.edit(&entity.client_id, |stored| {
                *stored = rates;
                is_set(stored)
            });
            of_user.iter().any(|(_, rates)| is_set(rates))
        });
    }

    pub fn iter(&self) -> impl Iterator<Item = (Entity, Rates)> {
        self.rates.iter().flat_map(|(user, of_user)| {
            let set = of_user.iter().filter(|(_, rates)| is_set(rates));
            set.map(move |(client_id, rates)| (Entity { user: user.clone(), client_id }, *rates))
        })
    }

    /// Kafka's eight levels: the user decides first, and then the client id.
    pub(super) fn binding<'a>(&self, direction: Direction, user: &'a str, client_id: &'a str) -> Option<Share<'a>> {
        self.rates.binding(user).find_map(|(user, of_user)| {
            let share =
                |(client_id, rates): (_, &Rates)| Some(Share { user, client_id, rate: rates[direction as usize]? });
            of_user.binding(client_id).find_map(share)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Party::{Default, Named, Unmentioned};
    use super::{Direction, Entity, Quotas, Share};

    #[test]
    fn each_of_the_eight_levels_hides_those_below_it() {
        let (alice, app) = (Named("alice".into()), Named("app".into()));
        let levels = [
            (&alice, &app),
            (&alice, &Default),
            (&alice, &Unmentioned),
            (&Default, &app),
            (&Default, &Default),
            (&Default, &Unmentioned),
            (&Unmentioned, &app),
            (&Unmentioned, &Default),
        ];
        let levels = levels.map(|(user, client_id)| Entity { user: user.clone(), client_id: client_id.clone() });
        let mut quotas = Quotas::default();
        levels.iter().zip(1..).for_each(|(entity, rate)| quotas.set(entity, [Some(rate), None]));
        assert_eq!((quotas.count(), quotas.iter().count(), quotas.text_bytes()), (8, 8, 24));
        assert_eq!(quotas.binding(Direction::Produce, "bob", "other").map(|share| share.rate), Some(5));
        assert_eq!(quotas.binding(Direction::Fetch, "alice", "app"), None);
        for (entity, rate) in levels.iter().zip(1..) {
            let user = (entity.user != Unmentioned).then_some("alice");
            let client_id = (entity.client_id != Unmentioned).then_some("app");
            assert_eq!(quotas.binding(Direction::Produce, "alice", "app"), Some(Share { user, client_id, rate }));
            quotas.set(entity, [None; 2]);
        }
        assert_eq!(quotas, Quotas::default());
    }
}
