use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::StrBytes;

use super::handler::{Context, Handler, Route};
use super::routes;
use crate::net::{Manner, Reply};

/// Name, lowest level and level in force. Tools read these to choose their requests; level 27 is Kafka 4.1's.
const FEATURES: &[(&str, i16, i16)] =
    &[("metadata.version", 27, 27), ("group.version", 1, 1), ("transaction.version", 2, 2)];

impl Handler for ApiVersionsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=4;

    async fn handle(self, cx: &Context) -> ApiVersionsResponse {
        if cx.version >= 3
            && !(is_valid_name(&self.client_software_name) && is_valid_name(&self.client_software_version))
        {
            return ApiVersionsResponse::default().with_error_code(ResponseError::InvalidRequest.code());
        }
        let mut api_keys: Vec<_> = routes().map(advertised).collect();
        api_keys.sort_by_key(|api| api.api_key);
        let response = ApiVersionsResponse::default().with_api_keys(api_keys);
        if cx.version < 3 {
            return response;
        }
        let supported = |&(name, lowest, level)| {
            let feature = SupportedFeatureKey::default().with_name(StrBytes::from_static_str(name));
            feature.with_min_version(lowest).with_max_version(level)
        };
        let finalized = |&(name, _, level)| {
            let feature = FinalizedFeatureKey::default().with_name(StrBytes::from_static_str(name));
            feature.with_min_version_level(level).with_max_version_level(level)
        };
        response
            .with_supported_features(FEATURES.iter().map(supported).collect())
            .with_finalized_features(FEATURES.iter().map(finalized).collect())
            .with_finalized_features_epoch(0)
    }
}

fn advertised(route: &Route) -> ApiVersion {
    // Like Kafka 4, we list Produce from version 0 and serve it from 3: librdkafka would otherwise stop compressing.
    let lowest = if route.key == ApiKey::Produce as i16 { 0 } else { *route.versions.start() };
    ApiVersion::default().with_api_key(route.key).with_min_version(lowest).with_max_version(*route.versions.end())
}

fn is_valid_name(name: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
    name.starts_with(is_alphanumeric)
        && name.ends_with(is_alphanumeric)
        && name.chars().all(|c| is_alphanumeric(c) || c == '.' || c == '-')
}

/// Answers in version 0, which every client can read, with the versions to try instead (KIP-511).
pub fn unsupported_version(mut cx: Context) -> Reply {
    cx.version = 0;
    let ours = routes().filter(|route| route.key == ApiKey::ApiVersions as i16).map(advertised).collect();
    let response =
        ApiVersionsResponse::default().with_error_code(ResponseError::UnsupportedVersion.code()).with_api_keys(ours);
    Reply { response: Box::pin(std::future::ready(cx.encode(&response).map(Some))), manner: Manner::Exclusive }
}
