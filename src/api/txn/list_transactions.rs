use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use futures::future::try_join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse, ProducerId, TransactionalId};

use crate::api::handler::{Context, Handler};
use crate::coordinator::MAX_STRING_BYTES;
use crate::group::pattern;
use crate::runtime::now_ms;
use crate::txn::{State, Transactions};

/// Kafka passes through these without ever resting in them.
const FLEETING_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

struct Filter {
    states: Vec<State>,
    /// Empty lets everything through.
    producer_ids: HashSet<i64>,
    started_before: i64,
}

impl Handler for ListTransactionsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(self, cx: &Context) -> ListTransactionsResponse {
        let response = match list(&self, cx).await {
            Ok(listed) => ListTransactionsResponse::default().with_transaction_states(listed),
            Err(error) => ListTransactionsResponse::default().with_error_code(error.code()),
        };
        let known = State::ALL.map(State::name);
        let is_known = |name: &str| known.contains(&name) || FLEETING_STATES.contains(&name);
        response.with_unknown_state_filters(self.state_filters.into_iter().filter(|name| !is_known(name)).collect())
    }
}

async fn list(request: &ListTransactionsRequest, cx: &Context) -> Result<Vec<TransactionState>, ResponseError> {
    let names = &request.state_filters;
    let is_wanted = |state: &State| names.is_empty() || names.iter().any(|name| name.as_str() == state.name());
    let filter = Arc::new(Filter {
        states: State::ALL.into_iter().filter(is_wanted).collect(),
        producer_ids: request.producer_id_filters.iter().map(|id| id.0).collect(),
        started_before: if request.duration_filter < 0 { i64::MAX } else { now_ms() - request.duration_filter },
    });
    let by_shard = cx.shard().node.on_every_shard(move |shard| async move {
        try_join_all(shard.transactions.hosts().iter().map(|host| host.ask(|all| filter.apply(all)))).await
    });
    let by_shard = by_shard.await.into_iter().collect::<Result<Vec<_>, _>>()?;
    let mut listed: Vec<_> = by_shard.into_iter().flatten().flatten().collect();
    let Some(text) = request.transactional_id_pattern.clone().filter(|text| !text.is_empty()) else {
        return Ok(listed);
    };
    // Ids can be long and many, so they are not matched on the shard.
    let matching = cx.shard().decoder.run(move || {
        let is_usable = text.len() <= MAX_STRING_BYTES && pattern::check(&text).is_ok();
        let regex = is_usable.then(|| pattern::compile(&text).ok())??;
        listed.retain(|it| regex.is_match(it.transactional_id.as_bytes()));
        Some(listed)
    });
    matching.await.ok_or(ResponseError::InvalidRegularExpression)
}

impl Filter {
    fn apply(&self, all: &Transactions) -> Vec<TransactionState> {
        let wanted = all.all().filter(|(_, it)| {
            self.states.contains(&it.state)
                && (self.producer_ids.is_empty() || self.producer_ids.contains(&it.producer.id))
                && it.started_at < self.started_before
        });
        let listed = wanted.map(|(id, it)| {
            TransactionState::default()
                .with_transactional_id(TransactionalId(id.wire()))
                .with_producer_id(ProducerId(it.producer.id))
                .with_transaction_state(it.state.name().into())
        });
        listed.collect()
    }
}
