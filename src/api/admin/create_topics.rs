use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::{InvalidConfig, InvalidReplicaAssignment, InvalidRequest};
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};

use super::batch::change_each_within;
use super::resource::topic_entries;
use super::wire::{error_code, error_message, plain_ids, text};
use crate::api::handler::{Context, Handler};
use crate::cluster::{Layout, NewTopic, Refusal, Topic};
use crate::config::{BrokerConfig, Overrides};
use crate::runtime::yield_now;

const FIRST_VERSION_WITH_CONFIGS: i16 = 5;

impl Handler for CreateTopicsRequest {
    const VERSIONS: RangeInclusive<i16> = 2..=7;

    async fn handle(self, cx: &Context) -> CreateTopicsResponse {
        let topics = self.topics.into_iter().map(|topic| (topic.name.clone(), new_topic(topic, cx.config())));
        let create = async |topics| cx.controller().create_topics(topics, self.validate_only).await;
        let mut answers = Vec::new();
        for (name, result) in change_each_within(self.timeout_ms, topics, create).await {
            let answer = match &result {
                Ok(topic) if cx.version >= FIRST_VERSION_WITH_CONFIGS => {
                    // Thousands of topics, each with all its settings, would hold up the shard.
                    yield_now().await;
                    describe(cx, topic)
                }
                _ => CreatableTopicResult::default(),
            };
            answers.push(
                answer.with_name(name).with_error_code(error_code(&result)).with_error_message(error_message(&result)),
            );
        }
        CreateTopicsResponse::default().with_topics(answers)
    }
}

fn new_topic(topic: CreatableTopic, config: &BrokerConfig) -> Result<NewTopic, Refusal> {
    let mut overrides = Overrides::new();
    for setting in &topic.configs {
        let missing = || Refusal::new(InvalidConfig, format!("The setting {:?} needs a value.", &*setting.name));
        overrides.insert(setting.name.to_string(), setting.value.as_ref().ok_or_else(missing)?.to_string());
    }
    Ok(NewTopic { name: topic.name.to_string(), overrides, layout: layout(topic, config)? })
}

fn layout(topic: CreatableTopic, config: &BrokerConfig) -> Result<Layout, Refusal> {
    let CreatableTopic { num_partitions, replication_factor, mut assignments, .. } = topic;
    if assignments.is_empty() {
        return Ok(Layout::Spread {
            partitions: if num_partitions == -1 { config.num_partitions } else { num_partitions },
            replication_factor: match replication_factor {
                -1 => config.default_replication_factor,
                given => given,
            },
        });
    }
    if (num_partitions, replication_factor) != (-1, -1) {
        let problem = "With an assignment, the number of partitions and the replication factor must both be -1.";
        return Err(Refusal::new(InvalidRequest, problem));
    }
    assignments.sort_by_key(|assignment| assignment.partition_index);
    if assignments.iter().zip(0..).any(|(assignment, index)| assignment.partition_index != index) {
        return Err(Refusal::new(InvalidReplicaAssignment, "The assignment must name each partition once, from 0 up."));
    }
    Ok(Layout::Assigned(assignments.iter().map(|assignment| plain_ids(&assignment.broker_ids)).collect()))
}

fn describe(cx: &Context, topic: &Topic) -> CreatableTopicResult {
    let configs = topic_entries(cx.config(), &cx.image(), topic).into_iter().map(|entry| {
        CreatableTopicConfigs::default()
            .with_name(text(entry.name))
            .with_value(entry.value.map(text))
            .with_read_only(entry.read_only)
            .with_config_source(entry.source as i8)
            .with_is_sensitive(entry.sensitive)
    });
    CreatableTopicResult::default()
        .with_topic_id(topic.id)
        .with_num_partitions(topic.partitions.len() as i32)
        .with_replication_factor(topic.partitions[0].replicas.len() as i16)
        .with_configs(Some(configs.collect()))
}
