//! Giving the target the source's ACLs. None is ever deleted: the target may need some of its own.

use std::collections::BTreeSet;

use anyhow::bail;
use kafka_protocol::ResponseError::SecurityDisabled;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::{CreateAclsRequest, DescribeAclsRequest};
use kafka_protocol::protocol::StrBytes;

use super::{Importer, check_answer};
use crate::cli::tools::output;
use crate::client::{Cluster, Result};

const ANY: i8 = 1;
const CREATED_AT_ONCE: usize = 1000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Acl {
    resource_type: i8,
    pattern: i8,
    name: StrBytes,
    principal: StrBytes,
    host: StrBytes,
    operation: i8,
    permission: i8,
}

impl Importer {
    pub(super) fn copy_acls(&mut self) -> anyhow::Result<()> {
        let Some(wanted) = self.source.retry(|source| list(source, "source"))? else { return Ok(()) };
        let present = match self.target.retry(|target| list(target, "target"))? {
            Some(present) => present,
            None if wanted.is_empty() => return Ok(()),
            None => bail!(
                "the source has {}, and the target no authorizer.class.name: set it, or give --no-acls",
                output::count(wanted.len(), "ACL")
            ),
        };
        let missing: Vec<_> = wanted.difference(&present).collect();
        let mut refused = 0;
        for acls in missing.chunks(CREATED_AT_ONCE) {
            for refusal in self.target.retry(|target| create(target, acls))? {
                self.report.warn(refusal);
                refused += 1;
            }
        }
        (self.report.acls, self.report.refused_acls) = (wanted.len() - refused, refused);
        if let extra @ 1.. = present.difference(&wanted).count() {
            self.report.warn(format!("the target keeps {} that the source lacks", output::count(extra, "ACL")));
        }
        Ok(())
    }
}

/// `None` without an authorizer.
fn list(cluster: &mut Cluster, side: &str) -> Result<Option<BTreeSet<Acl>>> {
    let request = DescribeAclsRequest::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(ANY)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY);
    let response = cluster.any()?.call(&request)?;
    if response.error_code == SecurityDisabled.code() {
        return Ok(None);
    }
    check_answer(response.error_code, None, || format!("cannot list the {side}'s ACLs, which --no-acls leaves out"))?;
    let acls = response.resources.into_iter().flat_map(|on| {
        on.acls.into_iter().map(move |acl| Acl {
            resource_type: on.resource_type,
            pattern: on.pattern_type,
            name: on.resource_name.clone(),
            principal: acl.principal,
            host: acl.host,
            operation: acl.operation,
            permission: acl.permission_type,
        })
    });
    Ok(Some(acls.collect()))
}

/// Returns the refusals.
fn create(target: &mut Cluster, acls: &[&Acl]) -> Result<Vec<String>> {
    let creations = acls.iter().map(|acl| {
        AclCreation::default()
            .with_resource_type(acl.resource_type)
            .with_resource_pattern_type(acl.pattern)
            .with_resource_name(acl.name.clone())
            .with_principal(acl.principal.clone())
            .with_host(acl.host.clone())
            .with_operation(acl.operation)
            .with_permission_type(acl.permission)
    });
    let response = target.any()?.call(&CreateAclsRequest::default().with_creations(creations.collect()))?;
    let mut refusals = Vec::new();
    for (acl, result) in acls.iter().zip(response.results) {
        let action = || format!("cannot copy an ACL for {} on {:?}", acl.principal, acl.name.as_str());
        match check_answer(result.error_code, result.error_message.as_deref(), action) {
            Err(error) if error.is_retriable() => return Err(error),
            Err(error) => refusals.push(error.to_string()),
            Ok(()) => {}
        }
    }
    Ok(refusals)
}
