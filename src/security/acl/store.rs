//! All ACLs, arranged so that finding a resource's costs a few searches however many there are.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use imbl::OrdMap;

use super::{Acl, Caller, EVERYONE, Operation, Operations, Pattern, Permission, Resource, ResourceType, WILDCARD};

/// The ACLs of one name or prefix, by principal.
type Rules = BTreeMap<Arc<str>, Vec<Rule>>;
type ByName = OrdMap<Arc<str>, Arc<Rules>>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rule {
    host: Arc<str>,
    /// `host`, which can be spelled in many ways. `None` for every host.
    address: Option<IpAddr>,
    operation: Operation,
    permission: Permission,
}

/// Copies share their structure.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Acls {
    tables: BTreeMap<(ResourceType, Pattern), ByName>,
    count: usize,
    text_bytes: usize,
}

/// What some ACLs say about one caller.
#[derive(Default)]
pub(super) struct Findings {
    /// Whether there were any, for whomever.
    pub any: bool,
    pub allowed: Operations,
    pub denied: Operations,
}

impl Acls {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn text_bytes(&self) -> usize {
        self.text_bytes
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        let rules = self.rules(acl.resource_type, acl.pattern, &acl.name).and_then(|rules| rules.get(&*acl.principal));
        rules.is_some_and(|rules| rules.binary_search(&Rule::of(acl)).is_ok())
    }

    pub fn insert(&mut self, acl: &Acl) {
        let table = self.tables.entry((acl.resource_type, acl.pattern)).or_default();
        let by_principal = Arc::make_mut(table.entry(acl.name.as_str().into()).or_default());
        let (rules, rule) = (by_principal.entry(acl.principal.as_str().into()).or_default(), Rule::of(acl));
        if let Err(place) = rules.binary_search(&rule) {
            rules.insert(place, rule);
            self.count += 1;
            self.text_bytes += acl.text_bytes();
        }
    }

    /// `None` if it is not there.
    pub fn remove(&mut self, acl: &Acl) -> Option<()> {
        let table = self.tables.get_mut(&(acl.resource_type, acl.pattern))?;
        let by_principal = Arc::make_mut(table.get_mut(&*acl.name)?);
        let rules = by_principal.get_mut(&*acl.principal)?;
        rules.remove(rules.binary_search(&Rule::of(acl)).ok()?);
        // An empty entry would count as an ACL that was found.
        if rules.is_empty() {
            by_principal.remove(&*acl.principal);
        }
        if by_principal.is_empty() {
            table.remove(&*acl.name);
        }
        if table.is_empty() {
            self.tables.remove(&(acl.resource_type, acl.pattern));
        }
        self.count -= 1;
        self.text_bytes -= acl.text_bytes();
        Some(())
    }

    /// In order, so that those of one resource are together.
    pub fn iter(&self) -> impl Iterator<Item = Acl> {
        let tables = self.tables.iter();
        tables.flat_map(|(&key, table)| table.iter().flat_map(move |(name, rules)| spell_out(key, name, rules)))
    }

    /// Those with exactly this name.
    pub(super) fn named(&self, name: &str) -> impl Iterator<Item = Acl> {
        let found = self.tables.iter().filter_map(move |(&key, table)| Some((key, table.get(name)?)));
        found.flat_map(move |(key, rules)| spell_out(key, name, rules))
    }

    pub(super) fn on_resource(&self, caller: &Caller, resource: Resource) -> Findings {
        let mut findings = self.on_all_starting_with(caller, resource);
        findings.add(caller, self.rules(resource.kind, Pattern::Literal, resource.name));
        findings
    }

    /// Whether some ACL allows `operation` on a name of this kind, and no denial covers all that it allows.
    pub(super) fn allow_on_some(&self, caller: &Caller, operation: Operation, kind: ResourceType) -> bool {
        self.tables.iter().filter(|((of, _), _)| *of == kind).any(|(&(_, pattern), table)| {
            table.iter().any(|(name, rules)| {
                let mut own = Findings::default();
                own.add(caller, Some(rules));
                let covering = || match pattern {
                    Pattern::Literal => self.on_resource(caller, Resource { kind, name }),
                    Pattern::Prefixed => self.on_all_starting_with(caller, Resource { kind, name }),
                };
                own.allowed.has(operation) && !covering().denied.has(operation)
            })
        })
    }

    /// From the wildcard, and from the prefixes of `name`.
    fn on_all_starting_with(&self, caller: &Caller, Resource { kind, name }: Resource) -> Findings {
        let mut findings = Findings::default();
        findings.add(caller, self.rules(kind, Pattern::Literal, WILDCARD));
        let Some(prefixes) = self.tables.get(&(kind, Pattern::Prefixed)) else { return findings };
        // The nearest entry at or below `rest` is a prefix of it, or shows how long one can be at most.
        let mut rest = name;
        while let Some((nearest, rules)) = prefixes.get_prev(rest).filter(|_| !rest.is_empty()) {
            let mut shared = rest.bytes().zip(nearest.bytes()).take_while(|(a, b)| a == b).count();
            if shared == nearest.len() {
                findings.add(caller, Some(rules));
                shared = shared.saturating_sub(1);
            }
            rest = &rest[..rest.floor_char_boundary(shared)];
        }
        findings
    }

    fn rules(&self, kind: ResourceType, pattern: Pattern, name: &str) -> Option<&Rules> {
        self.tables.get(&(kind, pattern))?.get(name).map(Arc::as_ref)
    }
}

fn spell_out(
    (resource_type, pattern): (ResourceType, Pattern),
    name: &str,
    rules: &Rules,
) -> impl Iterator<Item = Acl> {
    rules.iter().flat_map(move |(principal, rules)| {
        rules.iter().map(move |rule| Acl {
            resource_type,
            pattern,
            name: name.into(),
            principal: principal.to_string(),
            host: rule.host.to_string(),
            operation: rule.operation,
            permission: rule.permission,
        })
    })
}

impl Rule {
    fn of(acl: &Acl) -> Self {
        let address = acl.host.parse().ok().map(|address: IpAddr| address.to_canonical());
        Self { host: acl.host.as_str().into(), address, operation: acl.operation, permission: acl.permission }
    }
}

impl Findings {
    fn add(&mut self, caller: &Caller, rules: Option<&Rules>) {
        use Operation::{All, Alter, AlterConfigs, Delete, Describe, DescribeConfigs, Read, Write};
        let Some(rules) = rules else { return };
        self.any = true;
        let own = [caller.principal.as_str(), EVERYONE].into_iter().filter_map(|principal| rules.get(principal));
        for rule in own.flatten().filter(|rule| rule.address.is_none_or(|only| only == caller.host.to_canonical())) {
            // A grant implies the right to describe. A denial implies nothing.
            let operations = match (rule.permission, rule.operation) {
                (_, All) => Operations::EVERY,
                (Permission::Allow, Read | Write | Delete | Alter) => Operations::of(&[rule.operation, Describe]),
                (Permission::Allow, AlterConfigs) => Operations::of(&[AlterConfigs, DescribeConfigs]),
                (_, operation) => Operations::of(&[operation]),
            };
            match rule.permission {
                Permission::Allow => self.allowed = self.allowed | operations,
                Permission::Deny => self.denied = self.denied | operations,
            }
        }
    }
}
