use std::collections::HashSet;
use std::ops::RangeInclusive;

use futures::future::try_join_all;
use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;

use crate::api::handler::{Context, Handler};

impl Handler for ListGroupsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    async fn handle(self, cx: &Context) -> ListGroupsResponse {
        let by_shard = cx.shard().node.on_every_shard(|shard| async move {
            try_join_all(shard.groups.hosts().iter().map(|host| host.ask(|groups| groups.list()))).await
        });
        let (has_state, has_type) = (filter(&self.states_filter), filter(&self.types_filter));
        match by_shard.await.into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(lists) => {
                let all = lists.into_iter().flatten().flatten();
                let wanted = all.filter(|group| has_state(&group.group_state) && has_type(&group.group_type));
                ListGroupsResponse::default().with_groups(wanted.collect())
            }
            Err(error) => ListGroupsResponse::default().with_error_code(error.code()),
        }
    }
}

/// An empty filter lets everything through, and case does not matter.
fn filter(wanted: &[StrBytes]) -> impl Fn(&str) -> bool {
    let wanted: HashSet<String> = wanted.iter().map(|name| name.trim().to_ascii_lowercase()).collect();
    move |name| wanted.is_empty() || wanted.contains(&name.to_ascii_lowercase())
}
