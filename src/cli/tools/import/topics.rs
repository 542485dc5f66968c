//! Giving the target the source's topics, with their partitions and settings.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{self, InvalidReplicationFactor, PolicyViolation, UnknownTopicOrPartition};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{CreatePartitionsRequest, CreateTopicsRequest};

use super::copy::TopicCopy;
use super::report::Report;
use super::settings::{self, Settings};
use super::{Importer, check_answer, target};
use crate::cli::tools::offsets::{self, Isolation};
use crate::cli::tools::output;
use crate::cli::tools::position::Position;
use crate::cli::tools::wire::{Partition, TIMEOUT_MS, by_leader, text, topic_name};
use crate::client::{Cluster, Error, Result, check};
use crate::cluster::is_internal_topic;
use crate::record::crc32c;
use crate::runtime::now_ms;

const DESCRIBED_AT_ONCE: usize = 200;

/// A topic as the source has it.
struct Wanted<'a> {
    name: &'a str,
    origin: u32,
    partitions: usize,
    replicas: i16,
    /// Whether the user chose `replicas`, so that fewer will not do.
    insists: bool,
    settings: &'a Settings,
}

impl Importer {
    pub(super) fn copy_topics(&mut self) -> Result<()> {
        let mut found = self.source.retry(|source| source.metadata(None, false))?.topics;
        let chosen = &self.options.topics;
        found.retain(|topic| {
            let name = name_of(topic);
            !topic.is_internal && !is_internal_topic(name) && (chosen.is_empty() || chosen.iter().any(|it| it == name))
        });
        found.sort_by(|one, other| name_of(one).cmp(name_of(other)));
        self.copies.0.retain(|name, copy| {
            let at = found.binary_search_by(|topic| name_of(topic).cmp(name));
            let remains = at.is_ok_and(|at| found[at].topic_id == copy.id || found[at].error_code != 0);
            if !remains {
                self.report.warn(format!("topic {name:?} was deleted at the source, and its copy stays"));
            }
            remains
        });
        let here = self.target.retry(|target| target.metadata(None, false))?.topics;
        let here: BTreeMap<_, _> = here.iter().map(|topic| (name_of(topic), topic)).collect();
        let id_here = |name: &str| here.get(name).map(|topic| topic.topic_id).unwrap_or_default();
        self.copies.0.retain(|name, copy| {
            let remains = copy.target_id.is_nil() || copy.target_id == id_here(name);
            if !remains {
                self.report.warn(format!("topic {name:?} was deleted at the target, and is copied afresh"));
            }
            remains
        });
        found.retain(|topic| self.copies.0.get(name_of(topic)).is_none_or(|copy| copy.failure.is_none()));
        for topics in found.chunks(DESCRIBED_AT_ONCE) {
            let names: Vec<_> = topics.iter().map(name_of).collect();
            let mut described = self.source.retry(|source| settings::describe(source, &names))?;
            let mut described_here = self.target.retry(|target| settings::describe(target, &names))?;
            for (topic, name) in topics.iter().zip(names) {
                let settings = described.remove(name).unwrap_or_else(|| Err(missing(name)));
                let partitions_here = here.get(name).map(|topic| topic.partitions.len());
                let shape_here = partitions_here.zip(described_here.remove(name).and_then(Result::ok));
                match settings.and_then(|settings| self.copy_topic(topic, settings, shape_here)) {
                    Err(error) if error.is_retriable() => return Err(error),
                    Err(error) => {
                        let copy = self.copies.0.entry(name.into()).or_default();
                        (copy.id, copy.target_id) = (topic.topic_id, id_here(name));
                        self.give_up(name, error.to_string());
                    }
                    Ok(()) => {}
                }
            }
        }
        Ok(())
    }

    pub(super) fn give_up(&mut self, topic: &str, why: String) {
        if let Some(copy) = self.copies.0.get_mut(topic).filter(|copy| copy.failure.is_none()) {
            output::note(format_args!("error: giving up topic {topic:?}: {why}"));
            copy.failure = Some(why);
        }
    }

    fn copy_topic(
        &mut self,
        topic: &MetadataResponseTopic,
        settings: Settings,
        shape_here: Option<(usize, Settings)>,
    ) -> Result<()> {
        let (name, id, partitions) = (name_of(topic), topic.topic_id, topic.partitions.len());
        check(topic.error_code, || format!("cannot use topic {name:?} at the source"))?;
        let known = self.copies.0.get(name);
        // A broker whose metadata is behind may show fewer partitions than another has.
        let partitions = partitions.max(known.map_or(0, |copy| copy.partitions.len()));
        let known = known.filter(|copy| copy.target_shape == shape_here);
        if known.is_some_and(|copy| copy.partitions.len() == partitions && copy.settings == settings) {
            return Ok(());
        }
        let origin = crc32c(&[self.source_id.as_bytes(), id.as_bytes(), name.as_bytes()].concat());
        // A partition that is being moved has more for a while.
        let replicas = topic.partitions.iter().map(|it| it.replica_nodes.len()).min().unwrap_or(1) as i16;
        let chosen = self.options.replication_factor;
        let (replicas, insists) = (chosen.unwrap_or(replicas), chosen.is_some());
        let wanted = Wanted { name, origin, partitions, replicas, insists, settings: &settings };
        let (source, report) = (&mut self.source, &mut self.report);
        self.target.retry(|target| match target.metadata(Some(&[name]), false)?.topics.first() {
            Some(present) if present.error_code != UnknownTopicOrPartition.code() => {
                check(present.error_code, || format!("cannot use topic {name:?} at the target"))?;
                wanted.update(source, target, present.partitions.len(), report)
            }
            _ => wanted.create(target, report),
        })?;
        // So that the first round knows the new leaders. It looks again itself if it does not.
        let here = self.target.metadata(Some(&[name]), false).ok().and_then(|mut response| response.topics.pop());
        let copy = self.copies.0.entry(name.into()).or_insert(TopicCopy { id, origin, ..TopicCopy::default() });
        (copy.settings, copy.target_shape) = (settings, shape_here);
        if let Some(here) = here.filter(|_| copy.target_id.is_nil()) {
            copy.target_id = here.topic_id;
        }
        copy.partitions.resize_with(partitions, Default::default);
        Ok(())
    }
}

impl Wanted<'_> {
    fn create(&self, target: &mut Cluster, report: &mut Report) -> Result<()> {
        let mut topic = CreatableTopic::default()
            .with_name(topic_name(self.name))
            .with_num_partitions(self.partitions as i32)
            .with_replication_factor(self.replicas);
        // A trial shows what the topic would inherit.
        let trial = match self.ask_to_create(target, &topic, true) {
            Err(Error::Refused { error: InvalidReplicationFactor, .. }) if !self.insists => {
                let (name, brokers) = (self.name, target.node_ids()?.len());
                topic.replication_factor = self.replicas.min(brokers.try_into().unwrap_or(i16::MAX));
                let (had, gets) = (self.replicas, topic.replication_factor);
                report.warn(format!("topic {name:?} has {had} replicas at the source, and brokers for {gets} here"));
                self.ask_to_create(target, &topic, true)?
            }
            trial => trial?,
        };
        let inherited = trial.configs.into_iter().flatten().map(|it| (it.name, it.value, it.config_source));
        for (name, value) in self.settings.changes(&Settings::new(inherited), self.name, report)? {
            topic.configs.push(CreatableTopicConfig::default().with_name(text(&name)).with_value(Some(text(&value))));
        }
        self.ask_to_create(target, &topic, false).map(drop)
    }

    fn ask_to_create(&self, target: &mut Cluster, topic: &CreatableTopic, trial: bool) -> Result<CreatableTopicResult> {
        let request = CreateTopicsRequest::default().with_topics(vec![topic.clone()]).with_validate_only(trial);
        let answer = target.any()?.call(&request.with_timeout_ms(TIMEOUT_MS))?.topics.pop();
        // If another has just made it, the next attempt finds it.
        let answer = answer.filter(|it| it.error_code != ResponseError::TopicAlreadyExists.code());
        let answer = answer.ok_or_else(|| missing(self.name))?;
        let action = || format!("cannot create topic {:?}", self.name);
        check_answer(answer.error_code, answer.error_message.as_deref(), action)?;
        Ok(answer)
    }

    /// Changes nothing unless all that the topic holds is from the source.
    fn update(&self, source: &mut Cluster, target: &mut Cluster, present: usize, report: &mut Report) -> Result<()> {
        let name = self.name;
        if present > self.partitions {
            let action = format!("it has {present} partitions here, and only {} at the source", self.partitions);
            return Err(Error::Refused { action, error: PolicyViolation });
        }
        self.check_records(source, target, present)?;
        let settings = settings::describe(target, &[name])?.remove(name).ok_or_else(|| missing(name))??;
        settings::alter(target, name, &self.settings.changes(&settings, name, report)?)?;
        if present == self.partitions {
            return Ok(());
        }
        let growth = CreatePartitionsTopic::default().with_name(topic_name(name)).with_assignments(None);
        let request = CreatePartitionsRequest::default().with_topics(vec![growth.with_count(self.partitions as i32)]);
        target.any()?.call(&request.with_timeout_ms(TIMEOUT_MS))?.results.iter().try_for_each(|answer| {
            check_answer(answer.error_code, answer.error_message.as_deref(), || format!("cannot grow topic {name:?}"))
        })
    }

    fn check_records(&self, source: &mut Cluster, target: &mut Cluster, count: usize) -> Result<()> {
        let partitions: Vec<_> = (0..count as i32).map(|index| Partition::new(self.name, index)).collect();
        let (mut emptied, mut ends) = (Vec::new(), Vec::new());
        for (leader, led) in by_leader(target, &partitions)? {
            let questions: Vec<_> = led.iter().map(|partition| target::question(partition, self.origin)).collect();
            for (partition, stored) in led.into_iter().zip(target::send(target.node(leader)?, &questions)?) {
                let (stored, _) = stored?;
                if stored.start == stored.end && stored.end > 0 {
                    emptied.push(partition.clone());
                    ends.push(stored.end);
                }
            }
        }
        // An emptied log does not say whose records it held. It can go on if all that it cannot take has expired
        // by the source's retention, which the topic is about to get.
        let since = |ms| Position::Time(now_ms().saturating_sub(ms).max(0));
        let kept = self.settings.retention_ms().map_or(Position::Start, since);
        let needed = offsets::locate(source, &emptied, kept, Isolation::Uncommitted)?;
        match emptied.iter().zip(ends).find(|(partition, end)| needed.get(partition).is_none_or(|from| from < end)) {
            Some((partition, end)) => {
                let action = format!("{partition} has already used the offsets below {end} for other records");
                Err(Error::Refused { action, error: PolicyViolation })
            }
            None => Ok(()),
        }
    }
}

fn name_of(topic: &MetadataResponseTopic) -> &str {
    topic.name.as_ref().map_or("", |name| name.as_str())
}

fn missing(topic: &str) -> Error {
    Error::Refused { action: format!("cannot use topic {topic:?}"), error: UnknownTopicOrPartition }
}
