use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::{InvalidRequest, UnsupportedVersion};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use kafka_protocol::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};

use super::wire::{error_code, error_message, text};
use crate::api::handler::{Context, Handler};
use crate::cluster::Refusal;
use crate::quota::{CLIENT_ID, Direction, Entity, Party, Rates, USER};
use crate::security::audit::Escaped;

/// Kafka has quotas for addresses. None can be set here, so asking for them finds nothing.
const IP: &str = "ip";
const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

impl Handler for DescribeClientQuotasRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, cx: &Context) -> DescribeClientQuotasResponse {
        let found = check(&self.components).map(|()| {
            let image = cx.image();
            image.quotas().iter().filter(|(entity, _)| selects(&self, entity)).map(entry).collect()
        });
        DescribeClientQuotasResponse::default()
            .with_error_code(error_code(&found))
            .with_error_message(error_message(&found))
            .with_entries(found.ok())
    }
}

fn check(components: &[ComponentData]) -> Result<(), Refusal> {
    for (index, component) in components.iter().enumerate() {
        let kind = component.entity_type.as_str();
        let problem = match (component.match_type, &component._match) {
            _ if kind.is_empty() => "A filter needs an entity type.",
            _ if ![USER, CLIENT_ID, IP].contains(&kind) => {
                return Err(Refusal::new(UnsupportedVersion, format!("There is no entity type {}.", Escaped(kind))));
            }
            _ if components[..index].iter().any(|it| *it.entity_type == *kind) => {
                "The filter names an entity type twice."
            }
            _ if kind == IP && components.len() > 1 => "A filter cannot combine ip with user or client-id.",
            (EXACT, Some(_)) | (DEFAULT | ANY, None) => continue,
            _ => "A filter has match type 0 and a name, or match type 1 or 2 and none.",
        };
        return Err(Refusal::new(InvalidRequest, problem));
    }
    Ok(())
}

fn parts(entity: &Entity) -> impl Iterator<Item = (&'static str, Option<&str>)> {
    [(USER, &entity.user), (CLIENT_ID, &entity.client_id)].into_iter().filter_map(|(kind, party)| match party {
        Party::Unmentioned => None,
        Party::Default => Some((kind, None)),
        Party::Named(name) => Some((kind, Some(&**name))),
    })
}

fn selects(request: &DescribeClientQuotasRequest, entity: &Entity) -> bool {
    let is_met = |wanted: &ComponentData| {
        parts(entity).any(|(kind, name)| {
            *wanted.entity_type == *kind && (wanted.match_type == ANY || wanted._match.as_deref() == name)
        })
    };
    request.components.iter().all(is_met) && (!request.strict || parts(entity).count() == request.components.len())
}

fn entry((entity, rates): (Entity, Rates)) -> EntryData {
    let parts = parts(&entity)
        .map(|(kind, name)| EntityData::default().with_entity_type(kind.into()).with_entity_name(name.map(text)));
    let values = Direction::ALL.into_iter().filter_map(|direction| {
        Some(ValueData::default().with_key(direction.key().into()).with_value(rates[direction as usize]? as f64))
    });
    EntryData::default().with_entity(parts.collect()).with_values(values.collect())
}
