use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::InvalidRequest;
use kafka_protocol::messages::alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};

use super::batch::change_each;
use super::resource;
use super::wire::{error_code, error_message};
use crate::api::handler::{Context, Handler};
use crate::cluster::{ConfigChange, ConfigResource, Refusal};
use crate::config::Overrides;

impl Handler for AlterConfigsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(self, cx: &Context) -> AlterConfigsResponse {
        let changes =
            self.resources.iter().map(|asked| ((asked.resource_type, &asked.resource_name), change(cx, asked)));
        let alter = async |changes| resource::alter(cx, changes, self.validate_only).await;
        let answers = change_each(changes, alter).await.into_iter().map(|((resource_type, name), result)| {
            AlterConfigsResourceResponse::default()
                .with_resource_type(resource_type)
                .with_resource_name(name.clone())
                .with_error_code(error_code(&result))
                .with_error_message(error_message(&result))
        });
        AlterConfigsResponse::default().with_responses(answers.collect())
    }
}

fn change(cx: &Context, asked: &AlterConfigsResource) -> Result<(ConfigResource, ConfigChange), Refusal> {
    let resource = resource::parse(cx.config(), asked.resource_type, &asked.resource_name)?;
    let mut overrides = Overrides::new();
    for setting in &asked.configs {
        let refuse = |problem| Refusal::new(InvalidRequest, format!("The setting {:?} {problem}.", &*setting.name));
        let value = setting.value.as_ref().ok_or_else(|| refuse("needs a value"))?;
        if overrides.insert(setting.name.to_string(), value.to_string()).is_some() {
            return Err(refuse("is given twice"));
        }
    }
    Ok((resource, ConfigChange::Replace(overrides)))
}
