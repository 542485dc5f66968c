use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::{InvalidRequest, PolicyViolation};
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::{AlterClientQuotasRequest, AlterClientQuotasResponse, alter_client_quotas_response};
use kafka_protocol::protocol::StrBytes;

use super::batch::change_each;
use super::wire::{error_code, error_message};
use crate::api::handler::{Context, Handler};
use crate::cluster::{QuotaChange, Refusal};
use crate::quota::{CLIENT_ID, Direction, Entity, Party, USER};
use crate::security::audit::Escaped;

/// The controller does nothing else while it makes them.
const MAX_CHANGES: usize = 10_000;
const MAX_NAME_BYTES: usize = 1024;

/// Types and names as the request gives them, in order.
type Asked = Vec<(StrBytes, Option<StrBytes>)>;

impl Handler for AlterClientQuotasRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, cx: &Context) -> AlterClientQuotasResponse {
        let too_many = || Refusal::new(PolicyViolation, format!("One request may make at most {MAX_CHANGES} changes."));
        let changes = self.entries.iter().map(|entry| {
            (asked(&entry.entity), if self.entries.len() > MAX_CHANGES { Err(too_many()) } else { change(entry) })
        });
        let results =
            change_each(changes, async |all| cx.controller().alter_quotas(all, self.validate_only).await).await;
        let entries = results.into_iter().map(|(entity, result)| {
            answer(entity).with_error_code(error_code(&result)).with_error_message(error_message(&result))
        });
        AlterClientQuotasResponse::default().with_entries(entries.collect())
    }
}

/// An answer about `entity` that has no outcome yet.
pub fn quota_answer(entity: &[EntityData]) -> alter_client_quotas_response::EntryData {
    answer(asked(entity))
}

fn asked(entity: &[EntityData]) -> Asked {
    let mut parts: Asked = entity.iter().map(|part| (part.entity_type.clone(), part.entity_name.clone())).collect();
    parts.sort();
    parts
}

fn answer(entity: Asked) -> alter_client_quotas_response::EntryData {
    let part = |(kind, name)| {
        alter_client_quotas_response::EntityData::default().with_entity_type(kind).with_entity_name(name)
    };
    alter_client_quotas_response::EntryData::default().with_entity(entity.into_iter().map(part).collect())
}

fn change(entry: &EntryData) -> Result<QuotaChange, Refusal> {
    let invalid = |problem: String| Refusal::new(InvalidRequest, problem);
    let mut change = QuotaChange { entity: entity(&entry.entity).map_err(invalid)?, rates: Vec::new() };
    for op in &entry.ops {
        let (direction, rate) = operation(op).map_err(invalid)?;
        if change.rates.iter().any(|(earlier, _)| *earlier == direction) {
            return Err(invalid(format!("The request names {} twice.", direction.key())));
        }
        change.rates.push((direction, rate));
    }
    Ok(change)
}

fn entity(parts: &[EntityData]) -> Result<Entity, String> {
    let mut entity = Entity { user: Party::Unmentioned, client_id: Party::Unmentioned };
    for EntityData { entity_type, entity_name, .. } in parts {
        let party = match entity_type.as_str() {
            USER => &mut entity.user,
            CLIENT_ID => &mut entity.client_id,
            other => {
                return Err(format!("Corelane has quotas for user and client-id, and not for {}.", Escaped(other)));
            }
        };
        *party = match entity_name.as_deref() {
            _ if *party != Party::Unmentioned => {
                return Err(format!("The entity has two parts of type {entity_type}."));
            }
            None => Party::Default,
            Some(name) if name.len() <= MAX_NAME_BYTES => Party::Named(name.into()),
            Some(_) => return Err(format!("A name in a quota has at most {MAX_NAME_BYTES} bytes.")),
        };
    }
    if parts.is_empty() { Err("A quota needs a user, a client-id or both.".into()) } else { Ok(entity) }
}

fn operation(OpData { key, value, remove, .. }: &OpData) -> Result<(Direction, Option<u64>), String> {
    let direction = Direction::ALL.into_iter().find(|direction| direction.key() == key.as_str()).ok_or_else(|| {
        format!("Corelane enforces producer_byte_rate and consumer_byte_rate, and not {}.", Escaped(key))
    })?;
    match *value {
        _ if *remove => Ok((direction, None)),
        rate if (1.0..=i64::MAX as f64).contains(&rate) && rate.fract() == 0.0 => Ok((direction, Some(rate as u64))),
        rate => Err(format!("{key} must be a whole number of bytes per second, from 1 to 2^63, and not {rate:?}.")),
    }
}
