//! The settings file. The input is the file.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::allocating_at_most;
use crate::config::{
    BrokerConfig, ClientSecurity, ConfigEntry, ConfigSource, Overrides, TopicConfig, describe_broker, load,
    load_for_inspection,
};

const MAX_ALLOCATED: usize = 256 << 20;

const CLUSTER: &str = "# One of three
process.roles=broker,controller
node.id : 1
controller.quorum.voters=1@localhost:9093,2@[::1]:9193, \\
    3@127.0.0.3:9093
controller.listener.names=CONTROLLER
listeners=INSIDE://:9092,CONTROLLER://localhost:9093
advertised.listeners=INSIDE://localhost:9092
inter.broker.listener.name=INSIDE
listener.security.protocol.map=INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
log.dirs=/donn\\u00e9es,/b
shard.cpus=0-3,8
";
const SASL: &str = r#"listeners=SASL_PLAINTEXT://:9092
sasl.enabled.mechanisms=PLAIN
listener.name.sasl_plaintext.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule \
    required /* c */ username=a password="b\\101" user_a='bA'; // d
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:a;User:CN=b,O=c
"#;
const TLS: &str = r"listeners=SSL://:9092
ssl.client.auth=required
ssl.principal.mapping.rules=RULE:^CN=(.*?),O=.*$/$1/L,DEFAULT
ssl.cipher.suites=TLS_AES_128_GCM_SHA256
ssl.keystore.key=-----BEGIN PRIVATE KEY----- AAAA -----END PRIVATE KEY-----
ssl.keystore.certificate.chain=-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----
";
const CLIENT: &str = r#"security.protocol=SASL_PLAINTEXT
sasl.mechanism=SCRAM-SHA-256
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username="a" password="b";
"#;

pub fn run(input: &[u8]) {
    allocating_at_most(MAX_ALLOCATED, || starts(input));
}

fn starts(input: &[u8]) -> bool {
    let mut file = File::from(memfd_create("settings", MFdFlags::MFD_CLOEXEC).unwrap());
    file.write_all(input).unwrap();
    let path = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    let loaded = match load_for_inspection(Some(&path), &[]) {
        Ok(loaded) => loaded,
        Err(error) => {
            assert!(!error.to_string().is_empty());
            return false;
        }
    };
    for notice in &loaded.notices {
        assert!(!notice.to_string().contains(char::is_control), "this is not one line: {notice:?}");
    }
    let none = Overrides::new();
    TopicConfig::resolve(&loaded.config, &none, &none, &none);
    let given = given(&loaded.config);
    check_description_loads_the_same(&given);
    // A start would open whatever file such a setting names.
    if given.iter().any(|entry| entry.name.to_lowercase().ends_with(".location")) {
        return false;
    }
    let _ = ClientSecurity::from_file(&path);
    load(Some(&path), &[]).is_ok()
}

fn described(config: &BrokerConfig) -> Vec<ConfigEntry> {
    describe_broker(config, &Overrides::new(), &Overrides::new())
}

fn given(config: &BrokerConfig) -> Vec<ConfigEntry> {
    described(config).into_iter().filter(|entry| entry.source == ConfigSource::StaticBroker).collect()
}

fn check_description_loads_the_same(entries: &[ConfigEntry]) {
    let pairs = |entries: &[ConfigEntry]| -> Vec<String> {
        entries.iter().filter_map(|entry| Some(format!("{}={}", entry.name, entry.value.as_ref()?))).collect()
    };
    let again = load_for_inspection(None, &pairs(entries)).unwrap();
    assert_eq!(pairs(&given(&again.config)), pairs(entries));
}

pub fn seeds() -> Vec<Vec<u8>> {
    let defaults = described(&load(None, &[]).unwrap().config);
    let line = |entry: &ConfigEntry| format!("{}={}\n", entry.name, entry.value.as_deref().unwrap_or("1"));
    let files = defaults.iter().map(line).chain([CLUSTER, SASL, TLS, CLIENT].map(String::from));
    let utf16 = format!("\u{feff}{CLUSTER}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    files.map(String::into_bytes).chain([utf16]).collect()
}

#[test]
fn the_seeds_pass_and_whole_files_among_them_would_start() {
    seeds().iter().for_each(|seed| run(seed));
    super::run_mutations(run, &seeds(), 100);
    assert!(starts(CLUSTER.as_bytes()) && starts(SASL.as_bytes()));
}
