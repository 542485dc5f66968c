//! Which names a topic may have.

use kafka_protocol::ResponseError;

use crate::cluster::Refusal;

const MAX_NAME_LENGTH: usize = 249;
const MAX_FILE_NAME_BYTES: usize = 255;

pub fn validate_topic_name(name: &str) -> Result<(), Refusal> {
    let legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    let problem = if name.is_empty() {
        "A topic's name cannot be empty.".to_owned()
    } else if name == "." || name == ".." {
        format!("A topic cannot be named {name:?}.")
    } else if let Some(illegal) = name.chars().find(|&c| !legal(c)) {
        format!("A topic's name may hold ASCII letters, digits, '.', '_' and '-', but not {illegal:?}.")
    } else if name.len() > MAX_NAME_LENGTH {
        format!("A topic's name may have {MAX_NAME_LENGTH} characters, but this one has {}.", name.len())
    } else {
        return Ok(());
    };
    Err(Refusal::new(ResponseError::InvalidTopicException, problem))
}

pub fn check_directory_name(topic: &str, partition_count: usize) -> Result<(), Refusal> {
    let last = partition_count.saturating_sub(1);
    if format!("{topic}-{last}").len() <= MAX_FILE_NAME_BYTES {
        return Ok(());
    }
    let problem = format!("The directory of partition {last} would have a name of over {MAX_FILE_NAME_BYTES} bytes.");
    Err(Refusal::new(ResponseError::InvalidPartitions, problem))
}
