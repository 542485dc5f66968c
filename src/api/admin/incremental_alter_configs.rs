use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::InvalidRequest;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::batch::change_each;
use super::resource;
use super::wire::{error_code, error_message};
use crate::api::handler::{Context, Handler};
use crate::cluster::{ConfigChange, ConfigEdit, ConfigResource, Refusal};
use crate::config::Operation;

impl Handler for IncrementalAlterConfigsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, cx: &Context) -> IncrementalAlterConfigsResponse {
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
        IncrementalAlterConfigsResponse::default().with_responses(answers.collect())
    }
}

fn change(cx: &Context, asked: &AlterConfigsResource) -> Result<(ConfigResource, ConfigChange), Refusal> {
    let resource = resource::parse(cx.config(), asked.resource_type, &asked.resource_name)?;
    Ok((resource, ConfigChange::Edit(asked.configs.iter().map(edit).collect::<Result<_, _>>()?)))
}

fn edit(setting: &AlterableConfig) -> Result<ConfigEdit, Refusal> {
    let code = setting.config_operation;
    let unknown = || Refusal::new(InvalidRequest, format!("There is no operation {code} on settings."));
    Ok(ConfigEdit {
        name: setting.name.to_string(),
        operation: Operation::from_wire(code).ok_or_else(unknown)?,
        value: setting.value.as_ref().map(ToString::to_string),
    })
}
