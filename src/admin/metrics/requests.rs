//! Connections, requests and their latency, over all shards.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;

use crate::broker::ShardReport;
use crate::metrics::{ApiStats, Exposition, Requests, Resolution, Stages};

pub fn write(out: &mut Exposition, reports: &[&ShardReport]) {
    let (mut all, mut stages) = (Requests::NONE, Stages::default());
    for report in reports {
        all.add(&report.requests);
        stages.add(&report.stages);
    }
    out.gauge("corelane_connections", "Open connections of clients.");
    out.value(all.connections_opened - all.connections_closed);
    out.counter("corelane_accepted_connections_total", "Connections accepted.").value(all.connections_opened);

    let apis: Vec<_> = all.by_api().map(|(api, stats)| (format!("{api:?}"), api, stats)).collect();
    let each = |value: fn(&ApiStats) -> u64| apis.iter().map(move |(name, _, stats)| (name, value(stats)));
    out.counter("corelane_requests_total", "Requests served.").by("api", each(|it| it.requests));
    out.counter("corelane_request_bytes_total", "Their size.").by("api", each(|it| it.request_bytes));
    out.counter("corelane_response_bytes_total", "Their responses' size.").by("api", each(|it| it.response_bytes));
    out.counter("corelane_request_errors_total", "Error codes in responses, one for each item that failed.");
    for (name, _, stats) in &apis {
        for (&code, count) in &stats.errors {
            out.sample(&[("api", name), ("error", &error_name(code))], count);
        }
    }
    out.histogram("corelane_request_duration_seconds", "From a request's arrival until its response is sent.");
    for (name, api, stats) in &apis {
        let is_data = matches!(api, ApiKey::Produce | ApiKey::Fetch);
        out.latency(&[("api", name)], &stats.duration, if is_data { Resolution::Fine } else { Resolution::Coarse });
    }
    out.histogram("corelane_request_stage_seconds", "The time in each stage of a request.");
    for ((api, stage), latency) in stages.labelled() {
        out.latency(&[("api", api), ("stage", stage)], latency, Resolution::Fine);
    }
}

/// As Kafka spells it: `NOT_LEADER_OR_FOLLOWER`.
fn error_name(code: i16) -> String {
    let camel_case = match ResponseError::try_from_code(code) {
        None | Some(ResponseError::Unknown(_)) => return code.to_string(),
        Some(error) => format!("{error:?}"),
    };
    let mut name = String::new();
    for letter in camel_case.chars() {
        name.extend((letter.is_uppercase() && !name.is_empty()).then_some('_'));
        name.push(letter.to_ascii_uppercase());
    }
    name
}
