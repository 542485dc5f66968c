use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;

use anyhow::Context as _;
use hyper::Method;

use super::http::{AdminAddress, encode};
use crate::admin::{OFFSET_HEADER, PARTITION_HEADER, TIMESTAMP_HEADER};
use crate::cli::tools::output;
use crate::cli::tools::record_json::Data;

/// Print the latest value of a key in a compacted topic
#[derive(clap::Args)]
#[command(after_help = "The status is 1 if the key is absent or deleted.

Examples:
  corelane get user-profiles alice
  corelane get thumbnails alice --raw > alice.png")]
pub struct Get {
    topic: String,
    key: OsString,
    /// Ask only this partition; otherwise the record with the latest timestamp wins
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Print no newline after the value
    #[arg(long, conflicts_with = "json")]
    raw: bool,
    /// Print JSON, with the record's partition, offset and timestamp
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    admin: AdminAddress,
}

impl Get {
    pub async fn run(self) -> anyhow::Result<()> {
        let query = self.partition.map(|partition| format!("?partition={partition}")).unwrap_or_default();
        let path = format!("/v1/topics/{}/keys/{}{query}", encode(self.topic.as_bytes()), encode(self.key.as_bytes()));
        let response = self.admin.ask(Method::GET, &path).await?;
        let number = |name| {
            let parsed = response.headers().get(&name).and_then(|text| text.to_str().ok()?.parse::<i64>().ok());
            parsed.with_context(|| format!("the answer has no {name} header; --admin must name a Corelane broker"))
        };
        let (partition, offset) = (number(PARTITION_HEADER)?, number(OFFSET_HEADER)?);
        let value = response.body();
        if self.json {
            return Ok(output::json(&serde_json::json!({
                "topic": self.topic,
                "partition": partition,
                "offset": offset,
                "timestamp": number(TIMESTAMP_HEADER)?,
                "key": Data(self.key.as_bytes().into()),
                "value": Data(value.to_vec()),
            }))?);
        }
        let mut out = io::stdout().lock();
        if out.is_terminal() {
            out.write_all(output::printable(value).as_bytes())?
        } else {
            out.write_all(value)?
        }
        out.write_all(if self.raw { b"" } else { b"\n" })?;
        Ok(out.flush()?)
    }
}
