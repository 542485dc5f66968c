//! The producers and consumers of a run, each with a connection to each leader. When leaders change, all connect anew.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use corelane::client::{self, Cluster, Connection, check};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};

use super::checker::Checker;
use super::consumer::Consumer;
use super::producer::{self, Identity, Producer};
use super::resend::resend;
use super::{Acks, Load};
use crate::engine::{self, Actor, Batching, Link, Meter, Outcome, Schedule, Sender};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Roles {
    Produce,
    Consume,
    Both,
}

/// A client's connection to one leader, and its partitions there.
struct Share {
    client: u32,
    connection: Connection,
    partitions: Vec<u32>,
}

pub struct Clients<'a> {
    pub interruptions: u64,
    load: &'a Load<'a>,
    identities: Vec<Identity>,
    producers: Vec<Sender<Producer<'a>>>,
    consumers: Vec<Consumer<'a>>,
}

impl<'a> Clients<'a> {
    pub fn connect(load: &'a Load<'a>, cluster: &mut Cluster) -> Result<Self> {
        let identity = |number| {
            let idempotent = load.args.idempotent.then(|| producer_id(cluster)).transpose()?;
            Ok(Identity { number, idempotent })
        };
        let identities = (0..load.args.producers).map(identity).collect::<Result<_>>()?;
        let mut clients = Self { interruptions: 0, load, identities, producers: Vec::new(), consumers: Vec::new() };
        clients.reconnect(cluster)?;
        Ok(clients)
    }

    /// Runs them until `is_finished` says so, through any changes of leader that the checks can survive.
    pub fn drive(
        &mut self,
        cluster: &mut Cluster,
        roles: Roles,
        meter: &mut Meter,
        is_finished: impl Fn(&Meter) -> bool,
    ) -> Result<Outcome> {
        let produces = roles != Roles::Consume;
        let spin = if produces { self.load.run.spin } else { Duration::ZERO };
        loop {
            let mut actors: Vec<&mut dyn Actor> = Vec::new();
            if produces {
                meter.busy_senders = self.producers.len();
                actors.extend(self.producers.iter_mut().map(|producer| producer as &mut dyn Actor));
            }
            if roles != Roles::Produce {
                actors.extend(self.consumers.iter_mut().map(|consumer| consumer as &mut dyn Actor));
            }
            let error = match engine::drive(actors, meter, spin, &is_finished) {
                Err(error) if error.downcast_ref().is_some_and(client::Error::is_retriable) => error,
                outcome => return outcome,
            };
            if produces && !self.load.args.idempotent {
                return Err(anyhow::anyhow!("{error:#} (only a run with --idempotent can retry)"));
            }
            if meter.is_stalled() {
                return Err(error);
            }
            self.interruptions += 1;
            let interrupted_at = meter.now();
            self.resend(cluster, meter)?;
            self.reconnect(cluster)?;
            self.producers.iter_mut().for_each(|producer| producer.skip_to(interrupted_at));
        }
    }

    /// The records sent, by partition and then by producer.
    pub fn produced(&self) -> Vec<Vec<u64>> {
        let mut produced = vec![vec![0; self.identities.len()]; self.load.topic.partitions as usize];
        for producer in self.producers.iter().map(|sender| &sender.requests) {
            for &(partition, sent) in &producer.partitions {
                produced[partition as usize][producer.identity.number as usize] = sent;
            }
        }
        produced
    }

    pub fn checkers(&self) -> impl Iterator<Item = &Checker> {
        self.consumers.iter().flat_map(|consumer| &consumer.checkers)
    }

    fn resend(&mut self, cluster: &mut Cluster, meter: &mut Meter) -> Result<()> {
        cluster.forget();
        for sender in &mut self.producers {
            let requests = sender.unacknowledged();
            for (batches, dues) in sender.requests.repeat(&requests)?.into_iter().zip(&requests) {
                resend(self.load, cluster, batches)?;
                let now = meter.now();
                dues.iter().for_each(|due| meter.ack.record(now - due, 1));
                meter.counts.acknowledged += dues.len() as u64;
                meter.counts.requests += 1;
            }
        }
        Ok(())
    }

    /// Replaces every connection with one to a present leader. Each partition goes on where it was.
    fn reconnect(&mut self, cluster: &mut Cluster) -> Result<()> {
        let Load { args, run, topic, .. } = self.load;
        let (producers, consumers) = cluster.retry(|cluster| {
            let led_by = topic.led_by(cluster)?;
            let mut shares = |count: u32, takes: &dyn Fn(u32, u32) -> bool| {
                let mut shares = Vec::new();
                for client in 0..count {
                    for (&node, led) in &led_by {
                        let partitions: Vec<_> = led.iter().copied().filter(|&index| takes(client, index)).collect();
                        if !partitions.is_empty() {
                            shares.push(Share { client, connection: run.connect(cluster, node)?, partitions });
                        }
                    }
                }
                client::Result::Ok(shares)
            };
            let producers = shares(args.producers, &|_, _| true)?;
            Ok((producers, shares(args.consumers, &|client, partition| partition % args.consumers == client)?))
        })?;
        self.producers = self.producers_on(producers)?;
        self.consumers = self.consumers_on(consumers)?;
        Ok(())
    }

    fn producers_on(&self, shares: Vec<Share>) -> Result<Vec<Sender<Producer<'a>>>> {
        let Load { args, acks, rate, topic, payload, template, .. } = self.load;
        let (produced, connections) = (self.produced(), shares.len());
        let sender = |(nth, Share { client, connection, partitions }): (usize, Share)| {
            let client = client as usize;
            let producer = Producer {
                identity: self.identities[client],
                payload,
                template,
                partitions: partitions.iter().map(|&index| (index, produced[index as usize][client])).collect(),
                partitions_per_request: u64::from(args.partitions_per_request).min(partitions.len() as u64),
                next_partition: client * partitions.len() / self.identities.len(),
            };
            let batching = Batching {
                units_per_request: args.batch_records() * producer.partitions_per_request,
                linger: engine::nanos(args.linger),
                in_flight: args.in_flight as usize,
                answered: *acks != Acks::None,
            };
            let share = partitions.len() as f64 / f64::from(topic.partitions) / f64::from(args.producers);
            let schedule = rate.0.map(|rate| Schedule::new(rate as f64 * share, nth as f64 / connections as f64));
            let burst = if args.full_requests { batching.units_per_request } else { 1 };
            let schedule = schedule.map(|schedule| schedule.in_bursts(burst));
            let version = connection.version_up_to::<ProduceRequest>(producer::VERSION)?;
            ensure!(version == producer::VERSION, "the broker at {} serves no Produce version 7", connection.address());
            Ok(Sender::new(Link::new(connection)?, producer, batching, schedule))
        };
        shares.into_iter().enumerate().map(sender).collect()
    }

    fn consumers_on(&self, shares: Vec<Share>) -> Result<Vec<Consumer<'a>>> {
        let Load { args, topic, payload, first_offsets, .. } = self.load;
        let under_way: BTreeMap<_, _> = self.checkers().map(|checker| (checker.partition(), checker)).collect();
        let checker = |partition: &u32| match under_way.get(partition) {
            Some(&checker) => checker.clone(),
            None => Checker::new(*partition, first_offsets[*partition as usize], args.producers),
        };
        let consumer = |share: Share| {
            Consumer::new(
                share.connection,
                topic.name.clone(),
                Some(payload),
                share.partitions.iter().map(checker).collect(),
            )
        };
        shares.into_iter().map(consumer).collect()
    }
}

fn producer_id(cluster: &mut Cluster) -> Result<(i64, i16)> {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    Ok(cluster.retry(|cluster| {
        let response = cluster.any()?.call(&request)?;
        check(response.error_code, || "cannot get a producer id".to_owned())?;
        Ok((response.producer_id.0, response.producer_epoch))
    })?)
}
