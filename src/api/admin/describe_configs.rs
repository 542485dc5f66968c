use std::collections::HashSet;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use super::wire::{error_code, error_message, text};
use super::{batch, resource};
use crate::api::handler::{Context, Handler};
use crate::cluster::{ConfigResource, Refusal, validate_topic_name};
use crate::config::{self, ConfigEntry};
use crate::runtime::yield_now;

/// Every name of a group has settings, so nothing else bounds the answer.
const MAX_GROUPS: usize = 10_000;

impl Handler for DescribeConfigsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=4;

    async fn handle(self, cx: &Context) -> DescribeConfigsResponse {
        let (mut answers, mut groups) = (Vec::new(), 0);
        for asked in batch::distinct(&self.resources, |asked| (asked.resource_type, &asked.resource_name)) {
            let entries = entries(cx, asked, &mut groups);
            let answer = DescribeConfigsResult::default()
                .with_resource_type(asked.resource_type)
                .with_resource_name(asked.resource_name.clone())
                .with_error_code(error_code(&entries))
                .with_error_message(error_message(&entries));
            answers
                .push(answer.with_configs(entries.into_iter().flatten().map(|entry| describe(entry, &self)).collect()));
            yield_now().await;
        }
        DescribeConfigsResponse::default().with_results(answers)
    }
}

fn entries(cx: &Context, asked: &DescribeConfigsResource, groups: &mut usize) -> Result<Vec<ConfigEntry>, Refusal> {
    let (config, image) = (cx.config(), cx.image());
    let for_all = image.broker_overrides(None);
    let mut entries = match resource::parse(config, asked.resource_type, &asked.resource_name)? {
        ConfigResource::Topic(name) => {
            validate_topic_name(&name)?;
            resource::topic_entries(config, &image, image.existing_topic(&name)?)
        }
        ConfigResource::Broker(None) => config::describe_cluster_defaults(for_all),
        ConfigResource::Broker(this) => config::describe_broker(config, for_all, image.broker_overrides(this)),
        ConfigResource::Group(_) if *groups == MAX_GROUPS => {
            let problem = format!("A request may describe the settings of at most {MAX_GROUPS} groups.");
            return Err(Refusal::new(ResponseError::PolicyViolation, problem));
        }
        ConfigResource::Group(group) => {
            *groups += 1;
            config::describe_group(config, image.group_overrides(&group))
        }
    };
    let keys: HashSet<&str> = asked.configuration_keys.iter().flatten().map(|key| key.as_str()).collect();
    entries.retain(|entry| keys.is_empty() || keys.contains(entry.name.as_str()));
    Ok(entries)
}

fn describe(entry: ConfigEntry, request: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let synonyms = entry.synonyms.into_iter().filter(|_| request.include_synonyms).map(|synonym| {
        DescribeConfigsSynonym::default()
            .with_name(text(synonym.name))
            .with_value(Some(text(synonym.value)))
            .with_source(synonym.source as i8)
    });
    DescribeConfigsResourceResult::default()
        .with_name(text(entry.name))
        .with_value(entry.value.map(text))
        .with_read_only(entry.read_only)
        .with_config_source(entry.source as i8)
        .with_is_sensitive(entry.sensitive)
        .with_synonyms(synonyms.collect())
        .with_config_type(entry.config_type as i8)
        .with_documentation(request.include_documentation.then(|| text(entry.documentation)))
}
