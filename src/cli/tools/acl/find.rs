//! Listing and deleting, which choose ACLs in the same way.

use anyhow::ensure;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{DeleteAclsRequest, DescribeAclsRequest};

use super::{Resources, Row, bad_usage, operation, principal, print, spelled};
use crate::cli::tools::args::Brokers;
use crate::cli::tools::wire::{check_message, text};
use crate::client::Cluster;
use crate::security::acl::{Operation, Pattern, Permission, ResourceType};

const ANY: i8 = 1;
const MATCH: i8 = 2;

/// List ACLs. For a resource, that is all which apply to it, through a prefix or * too
#[derive(clap::Args)]
#[command(after_help = "Example:\n  corelane acl list --topic orders --json")]
pub struct List {
    #[command(flatten)]
    choice: Choice,
}

/// Delete the ACLs that fit all options, and print them. A name fits only itself
#[derive(clap::Args)]
#[command(after_help = "Example:\n  corelane acl delete --user alice --operation read --topic orders")]
pub struct Delete {
    #[command(flatten)]
    choice: Choice,
}

#[derive(clap::Args)]
struct Choice {
    /// Only those that name this user
    #[arg(long, value_parser = principal)]
    user: Option<String>,
    /// Only those that name this operation
    #[arg(long, value_parser = operation)]
    operation: Option<Operation>,
    /// Only those that name this address
    #[arg(long, value_name = "IP")]
    host: Option<String>,
    /// Only grants
    #[arg(long, conflicts_with = "deny")]
    allow: bool,
    /// Only denials
    #[arg(long)]
    deny: bool,
    #[command(flatten)]
    resources: Resources,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Choice {
    /// `for_literal` is the pattern type to ask for when a name is no prefix.
    fn filters(&self, for_literal: i8) -> Vec<DeleteAclsFilter> {
        let permission = self.allow.then_some(Permission::Allow).or(self.deny.then_some(Permission::Deny));
        let anywhere = DeleteAclsFilter::default()
            .with_resource_type_filter(ANY)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(if self.resources.prefix { Pattern::Prefixed as i8 } else { ANY })
            .with_principal_filter(self.user.as_deref().map(text))
            .with_host_filter(self.host.as_deref().map(text))
            .with_operation(self.operation.map_or(ANY, |operation| operation as i8))
            .with_permission_type(permission.map_or(ANY, |permission| permission as i8));
        let filters = Vec::from_iter(self.resources.named().into_iter().map(|(kind, pattern, name)| {
            let filter =
                anywhere.clone().with_resource_type_filter(kind as i8).with_resource_name_filter(Some(text(name)));
            filter.with_pattern_type_filter(if pattern == Pattern::Literal { for_literal } else { pattern as i8 })
        }));
        if filters.is_empty() { vec![anywhere] } else { filters }
    }
}

impl List {
    pub fn run(&self, cluster: &mut Cluster) -> anyhow::Result<()> {
        let mut rows = Vec::new();
        for filter in self.choice.filters(MATCH) {
            let request = DescribeAclsRequest::default()
                .with_resource_type_filter(filter.resource_type_filter)
                .with_resource_name_filter(filter.resource_name_filter)
                .with_pattern_type_filter(filter.pattern_type_filter)
                .with_principal_filter(filter.principal_filter)
                .with_host_filter(filter.host_filter)
                .with_operation(filter.operation)
                .with_permission_type(filter.permission_type);
            let response = cluster.any()?.call(&request)?;
            check_message(response.error_code, response.error_message.as_ref(), || "cannot list ACLs".into())?;
            for on in &response.resources {
                rows.extend(on.acls.iter().map(|acl| {
                    let codes = [on.resource_type, on.pattern_type, acl.operation, acl.permission_type];
                    row(codes, &on.resource_name, &acl.principal, &acl.host)
                }));
            }
        }
        print(rows, self.choice.json)
    }
}

impl Delete {
    pub fn run(&self, brokers: &Brokers) -> anyhow::Result<()> {
        if self.choice.user.is_none() && self.choice.resources.named().is_empty() {
            bad_usage("give --user, --topic, --group, --transactional-id or --cluster");
        }
        let request = DeleteAclsRequest::default().with_filters(self.choice.filters(Pattern::Literal as i8));
        let (mut rows, mut outcome) = (Vec::new(), Ok(()));
        let check = |code, message: &Option<_>| check_message(code, message.as_ref(), || "cannot delete ACLs".into());
        for result in brokers.connect()?.any()?.call(&request)?.filter_results {
            outcome = outcome.and(check(result.error_code, &result.error_message));
            for acl in result.matching_acls {
                let codes = [acl.resource_type, acl.pattern_type, acl.operation, acl.permission_type];
                rows.extend((acl.error_code == 0).then(|| row(codes, &acl.resource_name, &acl.principal, &acl.host)));
                outcome = outcome.and(check(acl.error_code, &acl.error_message));
            }
        }
        ensure!(!rows.is_empty() || outcome.is_err(), "no ACL fits");
        if !rows.is_empty() {
            print(rows, self.choice.json)?;
        }
        outcome
    }
}

fn row([kind, pattern, operation, permission]: [i8; 4], name: &str, principal: &str, host: &str) -> Row {
    fn word<T: ToString>(code: i8, from_wire: fn(i8) -> Option<T>) -> String {
        from_wire(code).map_or_else(|| code.to_string(), spelled)
    }
    Row {
        resource_type: word(kind, ResourceType::from_wire),
        name: name.into(),
        pattern: word(pattern, Pattern::from_wire),
        principal: principal.into(),
        host: host.into(),
        operation: word(operation, Operation::from_wire),
        permission: word(permission, Permission::from_wire),
    }
}
