use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::{InvalidRequest, TopicDeletionDisabled};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};
use uuid::Uuid;

use super::batch::change_each_within;
use super::wire::{error_code, error_message, text};
use crate::api::handler::{Context, Handler};
use crate::cluster::{Refusal, TopicRef};

impl Handler for DeleteTopicsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=6;

    async fn handle(self, cx: &Context) -> DeleteTopicsResponse {
        let by_name = self.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
        let topics = by_name.chain(self.topics.into_iter().map(|topic| (topic.name, topic.topic_id)));
        let topics = topics.map(|(name, id)| ((name.clone(), id), target(cx, name, id)));
        let results =
            change_each_within(self.timeout_ms, topics, async |topics| cx.controller().delete_topics(topics).await)
                .await;
        let answers = results.into_iter().map(|(asked, result)| {
            let (name, id) = result.as_ref().map_or(asked, |topic| (Some(text(&*topic.name).into()), topic.id));
            DeletableTopicResult::default()
                .with_name(name)
                .with_topic_id(id)
                .with_error_code(error_code(&result))
                .with_error_message(error_message(&result))
        });
        DeleteTopicsResponse::default().with_responses(answers.collect())
    }
}

fn target(cx: &Context, name: Option<TopicName>, id: Uuid) -> Result<TopicRef, Refusal> {
    if !cx.config().delete_topic_enable {
        // Clients of the earlier versions do not know the specific code.
        let error = if cx.version < 3 { InvalidRequest } else { TopicDeletionDisabled };
        return Err(Refusal::new(error, "Topics cannot be deleted, because delete.topic.enable is false."));
    }
    match (name, id.is_nil()) {
        (Some(name), true) => Ok(TopicRef::Name(name.to_string())),
        (None, false) => Ok(TopicRef::Id(id)),
        _ => Err(Refusal::new(InvalidRequest, "Give either the topic's name or its id.")),
    }
}
