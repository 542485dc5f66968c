//! The client against scripted brokers on loopback.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsResponse, FetchRequest, MetadataRequest, MetadataResponse, ResponseHeader, TopicName,
};
use kafka_protocol::protocol::{Encodable, HeaderVersion, decode_request_header_from_buffer};

use super::*;

fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

fn read_request(stream: &mut TcpStream) -> Option<Bytes> {
    let mut prefix = [0; 4];
    stream.read_exact(&mut prefix).ok()?;
    let mut frame = vec![0; u32::from_be_bytes(prefix) as usize];
    stream.read_exact(&mut frame).ok()?;
    Some(frame.into())
}

fn answer<M: Encodable + HeaderVersion>(stream: &mut TcpStream, correlation_id: i32, version: i16, response: &M) {
    let mut body = Vec::new();
    ResponseHeader::default()
        .with_correlation_id(correlation_id)
        .encode(&mut body, M::header_version(version))
        .unwrap();
    response.encode(&mut body, version).unwrap();
    stream.write_all(&[&(body.len() as u32).to_be_bytes(), &body[..]].concat()).unwrap();
}

/// Node 7, which serves Metadata 4 to 9 and describes topic "t" as the script says. `None` drops the connection.
fn broker(script: Vec<Option<MetadataResponseTopic>>) -> String {
    let (listener, address) = listen();
    thread::spawn(move || {
        let mut script = script.into_iter();
        for mut stream in listener.incoming().map(|stream| stream.unwrap()) {
            while let Some(mut frame) = read_request(&mut stream) {
                let header = decode_request_header_from_buffer(&mut frame).unwrap();
                let (id, version) = (header.correlation_id, header.request_api_version);
                if header.request_api_key == ApiKey::ApiVersions as i16 {
                    let api = ApiVersion::default().with_api_key(3).with_min_version(4).with_max_version(9);
                    answer(&mut stream, id, version, &ApiVersionsResponse::default().with_api_keys(vec![api]));
                    continue;
                }
                let Some(topic) = script.next().flatten() else { break };
                let node = MetadataResponseBroker::default()
                    .with_node_id(7.into())
                    .with_host("127.0.0.1".into())
                    .with_port(address.port().into());
                let response = MetadataResponse::default().with_brokers(vec![node]).with_topics(vec![topic]);
                answer(&mut stream, id, version, &response);
            }
        }
    });
    address.to_string()
}

fn topic(error_code: i16, leader: i32) -> Option<MetadataResponseTopic> {
    let partitions = vec![MetadataResponsePartition::default().with_leader_id(leader.into())];
    let topic = MetadataResponseTopic::default().with_name(Some(TopicName("t".into())));
    Some(topic.with_error_code(error_code).with_partitions(partitions))
}

#[test]
fn the_newest_common_version_is_chosen() {
    let connection = Connection::connect(&broker(vec![]), &Options::default()).unwrap();
    assert_eq!(connection.version::<MetadataRequest>().unwrap(), 9);
    assert_eq!(connection.version_up_to::<MetadataRequest>(5).unwrap(), 5);
    assert!(connection.version_up_to::<MetadataRequest>(3).is_err());
    assert!(connection.version::<FetchRequest>().unwrap_err().to_string().contains("no version of Fetch"));
}

#[test]
fn a_closed_port_gives_one_plain_line() {
    let address = listen().1.to_string();
    let error = Cluster::connect(&address, Options::default()).unwrap_err();
    assert_eq!(error.to_string(), format!("cannot reach a broker at {address}: connection refused"));
}

#[test]
fn an_address_needs_a_host_and_a_port() {
    for address in ["", " , ", "localhost", ":9092", "localhost:99999"] {
        assert!(matches!(Cluster::connect(address, Options::default()), Err(Error::BadAddress(_))), "{address}");
    }
}

#[test]
fn another_protocol_is_not_taken_for_a_huge_response() {
    let (listener, address) = listen();
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        read_request(&mut stream);
        stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
    });
    let error = Connection::connect(&address.to_string(), &Options::default()).unwrap_err();
    assert!(matches!(error, Error::BadResponse { .. }), "{error}");
}

#[test]
fn a_leader_is_found_despite_a_dead_address_a_lost_connection_and_an_election() {
    let live = broker(vec![None, topic(0, -1), topic(0, 7)]);
    let mut cluster = Cluster::connect(&format!("{}, PLAINTEXT://{live}", listen().1), Options::default()).unwrap();
    assert_eq!(cluster.leader("t", 0).unwrap().address(), live);
    assert_eq!(cluster.leader_id("t", 1).unwrap_err().to_string(), "topic \"t\" has no partition 1");
}

#[test]
fn a_missing_topic_fails_at_once_unless_it_is_awaited() {
    let mut cluster =
        Cluster::connect(&broker(vec![topic(3, 7), topic(3, 7), topic(0, 7)]), Options::default()).unwrap();
    assert_eq!(cluster.topic("t").unwrap_err().to_string(), "topic \"t\" does not exist");
    assert_eq!(cluster.await_topic("t", true).unwrap().leaders, [Some(7)]);
}

#[test]
fn errors_carry_kafkas_names() {
    assert_eq!(check(6, || "cannot produce".into()).unwrap_err().to_string(), "cannot produce: NOT_LEADER_OR_FOLLOWER");
    assert_eq!(error_name(ResponseError::Unknown(999)), "error code 999");
}
