use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{BrokerId, DescribeClusterRequest, DescribeClusterResponse};

use super::reachable::Reachable;
use super::wire::text;
use crate::api::handler::{Context, Handler};
use crate::security::acl::Resource;

const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;

impl Handler for DescribeClusterRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(self, cx: &Context) -> DescribeClusterResponse {
        if self.endpoint_type != BROKER_ENDPOINTS {
            let error = match self.endpoint_type {
                CONTROLLER_ENDPOINTS => ResponseError::MismatchedEndpointType,
                _ => ResponseError::UnsupportedEndpointType,
            };
            let problem = format!("This listener is a broker's: endpoint type 1, not {}.", self.endpoint_type);
            return DescribeClusterResponse::default()
                .with_error_code(error.code())
                .with_error_message(Some(text(problem)));
        }
        let image = cx.image();
        let reachable = Reachable { image: &image, listener: cx.listener() };
        let brokers = reachable.brokers(self.include_fenced_brokers).map(|(broker, endpoint)| {
            DescribeClusterBroker::default()
                .with_broker_id(BrokerId(broker.id))
                .with_host(text(&endpoint.host))
                .with_port(endpoint.port.into())
                .with_rack(broker.rack.as_ref().map(text))
                .with_is_fenced(broker.fenced)
        });
        let operations = cx.operations(self.include_cluster_authorized_operations, Resource::CLUSTER);
        DescribeClusterResponse::default()
            .with_cluster_id(text(image.cluster_id()))
            .with_controller_id(reachable.controller(cx.config().node_id))
            .with_brokers(brokers.collect())
            .with_cluster_authorized_operations(operations)
    }
}
