use std::ops::RangeInclusive;

use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::coordinator::{ask, home};
use crate::api::handler::{Context, Handler};

impl Handler for OffsetDeleteRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, cx: &Context) -> OffsetDeleteResponse {
        match ask(cx, home(cx, &self.group_id), move |groups| groups.delete_offsets(&self)).await {
            Ok(topics) => OffsetDeleteResponse::default().with_topics(topics),
            Err(error) => OffsetDeleteResponse::default().with_error_code(error.code()),
        }
    }
}
