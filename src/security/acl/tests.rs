use Operation::{All, AlterConfigs, Describe, DescribeConfigs, Read, Write};
use Pattern::{Literal, Prefixed};
use Permission::{Allow, Deny};

use super::*;

fn acl(permission: Permission, operation: Operation, pattern: Pattern, name: &str) -> Acl {
    let (name, principal, host) = (name.into(), "User:alice".into(), "*".into());
    Acl { resource_type: ResourceType::Topic, pattern, name, principal, host, operation, permission }
}

fn stored(list: &[Acl]) -> Acls {
    let mut acls = Acls::default();
    list.iter().for_each(|acl| acls.insert(acl));
    acls
}

fn caller(name: &str, host: &str) -> Caller {
    Caller { principal: Principal::user(name), host: host.parse().unwrap() }
}

fn authorizer() -> Authorizer {
    Authorizer { super_users: [Principal::user("root")].into(), open_by_default: true }
}

fn granted(operations: &[Operation]) -> Rights {
    Rights::Granted(Operations::of(operations))
}

#[test]
fn grants_imply_describing_and_denials_win() {
    let acls = stored(&[
        acl(Allow, Read, Prefixed, "a"),
        acl(Deny, Read, Literal, "a1"),
        acl(Deny, All, Prefixed, "a2"),
        acl(Allow, AlterConfigs, Literal, "b"),
    ]);
    let rights = |user, name| authorizer().rights(&acls, &caller(user, "::1"), Resource::topic(name));
    assert_eq!(rights("alice", "a"), granted(&[Read, Describe]));
    assert_eq!(rights("alice", "a1"), granted(&[Describe]));
    assert_eq!(rights("alice", "a22"), granted(&[]));
    assert_eq!(rights("alice", "b"), granted(&[AlterConfigs, DescribeConfigs]));
    assert_eq!(rights("bob", "b"), granted(&[]));
    assert_eq!(rights("bob", "b1"), Rights::Unguarded);
    assert_eq!(rights("root", "a22"), Rights::Granted(Operations::EVERY));
}

#[test]
fn a_host_matches_in_any_spelling() {
    let from = |host: &str| Acl { host: host.into(), principal: "User:*".into(), ..acl(Allow, Describe, Literal, "*") };
    let acls = stored(&[from("0:0:0:0:0:0:0:1"), from("10.0.0.1")]);
    let rights = |host| authorizer().rights(&acls, &caller("bob", host), Resource::topic("t"));
    assert_eq!(
        ["::1", "::ffff:10.0.0.1", "10.0.0.2"].map(rights),
        [granted(&[Describe]), granted(&[Describe]), granted(&[])]
    );
    assert!(from("example.com").check().is_err());
}

#[test]
fn writing_somewhere_needs_a_grant_that_no_denial_covers() {
    let closed = Authorizer { open_by_default: false, ..authorizer() };
    let may = |list: &[Acl]| closed.allows_on_some(&stored(list), &caller("alice", "::1"), Write, ResourceType::Topic);
    assert!(!may(&[acl(Allow, Read, Literal, "*")]));
    assert!(may(&[acl(Allow, Write, Prefixed, "ab"), acl(Deny, Write, Literal, "ab")]));
    assert!(!may(&[acl(Allow, Write, Prefixed, "ab"), acl(Deny, Write, Prefixed, "a")]));
    assert!(!may(&[acl(Allow, All, Literal, "ab"), acl(Deny, Write, Literal, "*")]));
}

#[test]
fn the_index_agrees_with_a_scan_of_every_acl() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut name = || (0..random.usize(1..5)).map(|_| ['a', 'é', 'è', '*'][random.usize(..4)]).collect::<String>();
        let operations = [Operation::Create, Operation::ClusterAction, Describe];
        let mut list: Vec<_> =
            (0..150).map(|n| acl(Allow, operations[n % 3], Pattern::VALUES[n % 2], &name())).collect();
        let mut acls = stored(&list);
        for gone in list.split_off(seed as usize) {
            acls.remove(&gone);
            list.retain(|acl| *acl != gone);
        }
        assert_eq!(acls, stored(&list), "seed {seed}");
        assert_eq!(acls.iter().count(), acls.count(), "seed {seed}");
        for name in (0..30).map(|_| name()) {
            let (resource_type, principal, host, operation, permission) = Default::default();
            let (name_match, named) = (NameMatch::Applying, Some(name.clone()));
            let filter = Filter { resource_type, name_match, name: named, principal, host, operation, permission };
            let found: Vec<_> = list.iter().filter(|acl| filter.matches(acl)).map(|acl| acl.operation).collect();
            let expected = if found.is_empty() { Rights::Unguarded } else { granted(&found) };
            let rights = authorizer().rights(&acls, &caller("alice", "::1"), Resource::topic(&name));
            assert_eq!(rights, expected, "seed {seed}, {name}");
        }
    }
}
