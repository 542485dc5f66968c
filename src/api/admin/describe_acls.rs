use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};

use super::wire::text;
use crate::api::handler::{Context, Handler};

/// Tools send this to learn whether access is controlled at all.
impl Handler for DescribeAclsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=3;

    async fn handle(self, _: &Context) -> DescribeAclsResponse {
        DescribeAclsResponse::default()
            .with_error_code(ResponseError::SecurityDisabled.code())
            .with_error_message(Some(text("This broker has no authorizer, and so no ACLs.")))
    }
}
