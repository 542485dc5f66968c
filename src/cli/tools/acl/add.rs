use kafka_protocol::messages::CreateAclsRequest;
use kafka_protocol::messages::create_acls_request::AclCreation;

use super::{Resources, bad_usage, operation, principal, spelled};
use crate::cli::tools::args::Brokers;
use crate::cli::tools::output;
use crate::cli::tools::wire::{check_message, text};
use crate::security::acl::{Operation, Pattern, Permission, Resource, ResourceType, WILDCARD};

#[derive(clap::Args)]
pub struct Add {
    /// A user's name, or * for all
    #[arg(value_name = "USER", value_parser = principal)]
    principal: String,
    /// With commas: read, write, create, delete, alter, describe, describe-configs, alter-configs, cluster-action,
    /// idempotent-write or all
    #[arg(required = true, value_parser = operation, value_delimiter = ',')]
    operations: Vec<Operation>,
    #[command(flatten)]
    resources: Resources,
    /// Only from this address
    #[arg(long, value_name = "IP", default_value = WILDCARD)]
    host: String,
}

impl Add {
    pub fn run(&self, permission: Permission, brokers: &Brokers) -> anyhow::Result<()> {
        let resources = self.resources.named();
        let wanted = resources.into_iter().flat_map(|on| self.operations.iter().map(move |&operation| (operation, on)));
        let wanted = Vec::from_iter(wanted);
        if wanted.is_empty() {
            bad_usage("give --topic, --group, --transactional-id or --cluster");
        }
        wanted.iter().for_each(|&(operation, resource)| check(operation, resource));
        let creations = wanted.iter().map(|&(operation, (kind, pattern, name))| {
            AclCreation::default()
                .with_resource_type(kind as i8)
                .with_resource_pattern_type(pattern as i8)
                .with_resource_name(text(name))
                .with_principal(text(&self.principal))
                .with_host(text(&self.host))
                .with_operation(operation as i8)
                .with_permission_type(permission as i8)
        });
        let response =
            brokers.connect()?.any()?.call(&CreateAclsRequest::default().with_creations(creations.collect()))?;
        let mut outcome = Ok(());
        for ((operation, (kind, pattern, name)), result) in wanted.into_iter().zip(response.results) {
            let more = if pattern == Pattern::Prefixed { " and all that start so" } else { "" };
            let what = format!("{} on {}{more} to {}", spelled(operation), Resource { kind, name }, self.principal);
            let action = format!("cannot {} {what}", spelled(permission));
            match check_message(result.error_code, result.error_message.as_ref(), || action) {
                Ok(()) if permission == Permission::Allow => output::confirm(&format!("Allowed {what}.")),
                Ok(()) => output::confirm(&format!("Denied {what}.")),
                Err(error) => std::mem::replace(&mut outcome, Err(error)).err().iter().for_each(output::error),
            }
        }
        outcome
    }
}

/// A broker would take these, and they would never match.
fn check(operation: Operation, (kind, pattern, name): (ResourceType, Pattern, &str)) {
    if operation != Operation::All && !kind.operations().has(operation) {
        bad_usage(format_args!("{} means nothing for a {}", spelled(operation), spelled(kind)));
    }
    if kind == ResourceType::Topic && name.contains('*') && (name != WILDCARD || pattern == Pattern::Prefixed) {
        bad_usage("* stands for all topics only by itself; for a prefix, leave it out and add --prefix");
    }
}
