//! Create-, Describe- and DeleteAcls.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::{InvalidRequest, SecurityDisabled};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse, DescribeAclsRequest,
    DescribeAclsResponse,
};

use super::{MAX_CHANGES, too_many_changes};
use crate::api::admin::batch::{by_topic, change_each};
use crate::api::admin::wire::{error_code, error_message, text};
use crate::api::handler::{Context, Handler};
use crate::cluster::Refusal;
use crate::security::acl::{Acl, Acls, Filter, NameMatch, Operation, Pattern, Permission, ResourceType};

const ANY: i8 = 1;
const MATCH: i8 = 2;

impl Handler for CreateAclsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=3;

    async fn handle(self, cx: &Context) -> CreateAclsResponse {
        let acls = self.creations.iter().map(|asked| check(cx, self.creations.len()).and_then(|()| acl(asked)));
        let results = change_each(acls.enumerate(), async |acls| cx.controller().create_acls(acls).await).await;
        let results = results.into_iter().map(|(_, result)| {
            AclCreationResult::default().with_error_code(error_code(&result)).with_error_message(error_message(&result))
        });
        CreateAclsResponse::default().with_results(results.collect())
    }
}

impl Handler for DescribeAclsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=3;

    async fn handle(self, cx: &Context) -> DescribeAclsResponse {
        let asked = DeleteAclsFilter::default()
            .with_resource_type_filter(self.resource_type_filter)
            .with_resource_name_filter(self.resource_name_filter)
            .with_pattern_type_filter(self.pattern_type_filter)
            .with_principal_filter(self.principal_filter)
            .with_host_filter(self.host_filter)
            .with_operation(self.operation)
            .with_permission_type(self.permission_type);
        let (filter, image) = (check(cx, 0).and_then(|()| filter(&asked)), cx.image());
        let response = DescribeAclsResponse::default().with_error_code(error_code(&filter));
        let response = response.with_error_message(error_message(&filter));
        let Ok(filter) = filter else { return response };
        // There can be too many to go through on the shard.
        response.with_resources(cx.shard().decoder.run(move || describe(image.acls(), &filter)).await)
    }
}

impl Handler for DeleteAclsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=3;

    async fn handle(self, cx: &Context) -> DeleteAclsResponse {
        let filters = self.filters.iter().map(|asked| check(cx, self.filters.len()).and_then(|()| filter(asked)));
        let results = change_each(filters.enumerate(), async |all| cx.controller().delete_acls(all).await).await;
        let results = results.into_iter().map(|(_, result)| {
            DeleteAclsFilterResult::default()
                .with_error_code(error_code(&result))
                .with_error_message(error_message(&result))
                .with_matching_acls(result.into_iter().flatten().map(deleted).collect())
        });
        DeleteAclsResponse::default().with_filter_results(results.collect())
    }
}

fn check(cx: &Context, changes: usize) -> Result<(), Refusal> {
    match cx.has_authorizer() {
        false => Err(Refusal::new(SecurityDisabled, "This broker has no authorizer.class.name, and so no ACLs.")),
        true if changes > MAX_CHANGES => Err(too_many_changes()),
        true => Ok(()),
    }
}

fn term<T>(what: &str, code: i8, from_wire: fn(i8) -> Option<T>) -> Result<T, Refusal> {
    from_wire(code).ok_or_else(|| Refusal::new(InvalidRequest, format!("An ACL cannot have the {what} {code}.")))
}

fn term_or_any<T>(what: &str, code: i8, from_wire: fn(i8) -> Option<T>) -> Result<Option<T>, Refusal> {
    (code != ANY).then(|| term(what, code, from_wire)).transpose()
}

fn acl(asked: &AclCreation) -> Result<Acl, Refusal> {
    let acl = Acl {
        resource_type: term("resource type", asked.resource_type, ResourceType::from_wire)?,
        pattern: term("pattern type", asked.resource_pattern_type, Pattern::from_wire)?,
        name: asked.resource_name.to_string(),
        principal: asked.principal.to_string(),
        host: asked.host.to_string(),
        operation: term("operation", asked.operation, Operation::from_wire)?,
        permission: term("permission type", asked.permission_type, Permission::from_wire)?,
    };
    acl.check().map(|()| acl).map_err(|problem| Refusal::new(InvalidRequest, problem))
}

fn filter(asked: &DeleteAclsFilter) -> Result<Filter, Refusal> {
    Ok(Filter {
        resource_type: term_or_any("resource type", asked.resource_type_filter, ResourceType::from_wire)?,
        name_match: match asked.pattern_type_filter {
            ANY => NameMatch::Any,
            MATCH => NameMatch::Applying,
            code => NameMatch::Only(term("pattern type", code, Pattern::from_wire)?),
        },
        name: asked.resource_name_filter.as_deref().map(Into::into),
        principal: asked.principal_filter.as_deref().map(Into::into),
        host: asked.host_filter.as_deref().map(Into::into),
        operation: term_or_any("operation", asked.operation, Operation::from_wire)?,
        permission: term_or_any("permission type", asked.permission_type, Permission::from_wire)?,
    })
}

fn describe(acls: &Acls, filter: &Filter) -> Vec<DescribeAclsResource> {
    let found = filter.candidates(acls).filter(|acl| filter.matches(acl)).map(|acl| {
        let description = AclDescription::default().with_principal(text(acl.principal)).with_host(text(acl.host));
        let description = description.with_operation(acl.operation as i8).with_permission_type(acl.permission as i8);
        ((acl.resource_type, acl.pattern, acl.name), description)
    });
    let resources = by_topic(found).map(|((kind, pattern, name), acls)| {
        let resource = DescribeAclsResource::default().with_resource_type(kind as i8).with_pattern_type(pattern as i8);
        resource.with_resource_name(text(name)).with_acls(acls)
    });
    resources.collect()
}

fn deleted(acl: Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(acl.resource_type as i8)
        .with_pattern_type(acl.pattern as i8)
        .with_resource_name(text(acl.name))
        .with_principal(text(acl.principal))
        .with_host(text(acl.host))
        .with_operation(acl.operation as i8)
        .with_permission_type(acl.permission as i8)
}
