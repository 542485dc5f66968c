//! Kafka's broker settings that have no effect here. They are known by name, so that Kafka's files load unchanged.

use crate::config::setting::Status;

pub(in crate::config) struct Ignored {
    status: Status,
    why: &'static str,
    /// Families whose members' names the user makes up.
    pub prefixes: &'static [&'static str],
    names: &'static str,
}

impl Ignored {
    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.names.split(' ')
    }

    pub fn meaning(&self) -> String {
        let verdict = if self.status == Status::Meaningless { "Means nothing here" } else { "No effect" };
        format!("{verdict}: {}.", self.why)
    }
}

pub(in crate::config) fn ignored(name: &str) -> Option<&'static Ignored> {
    IGNORED.iter().find(|group| {
        group.names().any(|known| known == name) || group.prefixes.iter().any(|prefix| name.starts_with(prefix))
    })
}

/// Whether the value must stay out of DescribeConfigs. No setting with a row of its own is secret. Here anything
/// might be, if it belongs to security or to a plug-in.
pub(in crate::config) fn is_sensitive(name: &str) -> bool {
    ignored(name).is_some_and(|group| {
        group.prefixes.iter().any(|prefix| name.starts_with(prefix))
            || ["password", "passphrase", "secret", "jaas", "certificate"].iter().any(|word| name.contains(word))
            || name.ends_with(".key")
    })
}

pub(in crate::config) static IGNORED: &[Ignored] = &[
    Ignored {
        status: Status::Meaningless,
        why: "Kafka 4 has dropped it too",
        prefixes: &["zookeeper.", "password.encoder."],
        names: "auto.include.jmx.reporter broker.id.generation.enable control.plane.listener.name \
            controlled.shutdown.max.retries controlled.shutdown.retry.backoff.ms delegation.token.master.key \
            inter.broker.protocol.version leader.imbalance.per.broker.percentage log.message.downconversion.enable \
            log.message.format.version log.message.timestamp.difference.max.ms offsets.commit.required.acks \
            reserved.broker.max.id zookeeper.connect",
    },
    Ignored {
        status: Status::MissingFeature,
        why: "this version has no two-phase commit",
        prefixes: &[],
        names: "transaction.two.phase.commit.enable",
    },
    Ignored {
        status: Status::Meaningless,
        why: "the transaction coordinator sizes its own reads, and waits for markers without polling",
        prefixes: &[],
        names: "add.partitions.to.txn.retry.backoff.max.ms add.partitions.to.txn.retry.backoff.ms \
            transaction.state.log.load.buffer.size",
    },
    Ignored {
        status: Status::MissingFeature,
        why: "no listener reads it; write listener.name.LISTENER.MECHANISM.sasl.jaas.config, in lower case",
        prefixes: &["listener.name."],
        names: "sasl.jaas.config",
    },
    Ignored {
        status: Status::MissingFeature,
        why: "there is no Kerberos, no OAuth, no delegation token and no security plug-in",
        prefixes: &[],
        names: "delegation.token.expiry.check.interval.ms delegation.token.expiry.time.ms \
            delegation.token.max.lifetime.ms delegation.token.secret.key early.start.listeners \
            principal.builder.class sasl.client.callback.handler.class sasl.kerberos.kinit.cmd \
            sasl.kerberos.principal.to.local.rules sasl.kerberos.service.name sasl.login.callback.handler.class \
            sasl.login.class sasl.login.connect.timeout.ms sasl.login.read.timeout.ms \
            sasl.login.retry.backoff.max.ms sasl.login.retry.backoff.ms sasl.oauthbearer.allow.unverified.audience \
            sasl.oauthbearer.allow.unverified.issuer sasl.oauthbearer.assertion.algorithm \
            sasl.oauthbearer.assertion.claim.aud sasl.oauthbearer.assertion.claim.exp.seconds \
            sasl.oauthbearer.assertion.claim.iss sasl.oauthbearer.assertion.claim.jti.include \
            sasl.oauthbearer.assertion.claim.nbf.seconds sasl.oauthbearer.assertion.claim.sub \
            sasl.oauthbearer.assertion.file sasl.oauthbearer.assertion.private.key.file \
            sasl.oauthbearer.assertion.private.key.passphrase sasl.oauthbearer.assertion.template.file \
            sasl.oauthbearer.client.credentials.client.id sasl.oauthbearer.client.credentials.client.secret \
            sasl.oauthbearer.clock.skew.seconds sasl.oauthbearer.expected.audience sasl.oauthbearer.expected.issuer \
            sasl.oauthbearer.jwks.endpoint.refresh.ms sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms \
            sasl.oauthbearer.jwks.endpoint.retry.backoff.ms sasl.oauthbearer.jwks.endpoint.url \
            sasl.oauthbearer.jwt.retriever.class sasl.oauthbearer.jwt.validator.class sasl.oauthbearer.scope \
            sasl.oauthbearer.scope.claim.name sasl.oauthbearer.sub.claim.name sasl.oauthbearer.token.endpoint.url \
            sasl.server.callback.handler.class security.providers",
    },
    Ignored {
        status: Status::MissingFeature,
        why: "unless TLS uses them. They hold PEM in place of a file, or override an ssl setting for HTTPS",
        prefixes: &["admin.ssl."],
        names: "ssl.keystore.certificate.chain ssl.keystore.key ssl.truststore.certificates",
    },
    Ignored {
        status: Status::Meaningless,
        why: "TLS is rustls, with plain PEM files. A value that asks for other Java code stops the start",
        prefixes: &[],
        names: "ssl.allow.dn.changes ssl.allow.san.changes ssl.engine.factory.class ssl.key.password \
            ssl.keymanager.algorithm ssl.keystore.password ssl.protocol ssl.provider \
            ssl.secure.random.implementation ssl.trustmanager.algorithm ssl.truststore.password",
    },
    Ignored {
        status: Status::MissingFeature,
        why: "there is no tiered storage",
        prefixes: &["rlmm.config.", "rsm.config."],
        names: "follower.fetch.last.tiered.offset.enable remote.fetch.max.wait.ms remote.list.offsets.request.timeout.ms \
            remote.log.index.file.cache.total.size.bytes remote.log.index.file.cache.ttl.ms \
            remote.log.manager.copier.thread.pool.size remote.log.manager.copy.max.bytes.per.second \
            remote.log.manager.copy.quota.window.num remote.log.manager.copy.quota.window.size.seconds \
            remote.log.manager.expiration.thread.pool.size remote.log.manager.fetch.max.bytes.per.second \
            remote.log.manager.fetch.quota.window.num remote.log.manager.fetch.quota.window.size.seconds \
            remote.log.manager.follower.thread.pool.size remote.log.manager.task.interval.ms \
            remote.log.manager.task.retry.backoff.max.ms remote.log.manager.task.retry.backoff.ms \
            remote.log.manager.task.retry.jitter remote.log.manager.thread.pool.size \
            remote.log.metadata.custom.metadata.max.bytes remote.log.metadata.manager.class.name \
            remote.log.metadata.manager.class.path remote.log.metadata.manager.impl.prefix \
            remote.log.metadata.manager.listener.name remote.log.reader.max.pending.tasks remote.log.reader.threads \
            remote.log.storage.manager.class.name remote.log.storage.manager.class.path \
            remote.log.storage.manager.impl.prefix remote.log.storage.system.enable",
    },
    Ignored {
        status: Status::MissingFeature,
        why: "there are no share groups or streams groups",
        prefixes: &[],
        names: "errors.deadletterqueue.auto.create.topics.enable errors.deadletterqueue.topic.name.prefix \
            group.share.assignment.interval.ms group.share.assignor.offload.enable group.share.assignors \
            group.share.delivery.count.limit group.share.dlq.manager.class.name group.share.enable \
            group.share.heartbeat.interval.ms group.share.initialize.retry.interval.ms \
            group.share.max.assignment.interval.ms group.share.max.delivery.count.limit group.share.max.groups \
            group.share.max.heartbeat.interval.ms group.share.max.partition.max.record.locks \
            group.share.max.record.lock.duration.ms group.share.max.session.timeout.ms \
            group.share.max.share.sessions group.share.max.size group.share.min.assignment.interval.ms \
            group.share.min.delivery.count.limit group.share.min.heartbeat.interval.ms \
            group.share.min.partition.max.record.locks group.share.min.record.lock.duration.ms \
            group.share.min.session.timeout.ms group.share.partition.max.record.locks \
            group.share.persister.class.name group.share.record.lock.duration.ms group.share.session.timeout.ms \
            group.streams.acceptable.recovery.lag group.streams.assignment.interval.ms \
            group.streams.assignor.offload.enable group.streams.assignors group.streams.heartbeat.interval.ms \
            group.streams.initial.rebalance.delay.ms group.streams.max.assignment.interval.ms \
            group.streams.max.heartbeat.interval.ms group.streams.max.session.timeout.ms group.streams.max.size \
            group.streams.max.standby.replicas group.streams.max.warmup.replicas \
            group.streams.min.assignment.interval.ms group.streams.min.heartbeat.interval.ms \
            group.streams.min.session.timeout.ms group.streams.min.task.offset.interval.ms \
            group.streams.num.standby.replicas group.streams.num.warmup.replicas \
            group.streams.rack.aware.assignment.tags group.streams.session.timeout.ms \
            group.streams.task.offset.interval.ms group.streams.topology.description.plugin.class \
            share.coordinator.append.linger.ms share.coordinator.cached.buffer.max.bytes \
            share.coordinator.cold.partition.snapshot.interval.ms share.coordinator.load.buffer.size \
            share.coordinator.snapshot.update.records.per.snapshot share.coordinator.state.topic.compression.codec \
            share.coordinator.state.topic.min.isr share.coordinator.state.topic.num.partitions \
            share.coordinator.state.topic.prune.interval.ms share.coordinator.state.topic.replication.factor \
            share.coordinator.state.topic.segment.bytes share.coordinator.threads share.coordinator.write.timeout.ms \
            share.fetch.purgatory.purge.interval.requests",
    },
    Ignored {
        status: Status::MissingFeature,
        why: "the only quotas are clients' byte rates, and no plug-in can change them",
        prefixes: &[],
        names: "alter.log.dirs.replication.quota.window.num alter.log.dirs.replication.quota.window.size.seconds \
            client.quota.callback.class controller.quota.window.num controller.quota.window.size.seconds \
            replication.quota.window.num replication.quota.window.size.seconds",
    },
    Ignored {
        status: Status::Meaningless,
        why: "Corelane sizes its threads, queues and files itself",
        prefixes: &[],
        names: "controller.performance.always.log.threshold.ms controller.performance.sample.period.ms \
            delete.records.purgatory.purge.interval.requests fetch.purgatory.purge.interval.requests \
            group.consumer.assignor.offload.enable group.coordinator.append.linger.ms \
            group.coordinator.background.threads group.coordinator.cached.buffer.max.bytes \
            group.coordinator.new.enable group.coordinator.threads internal.metadata.delete.delay.millis \
            internal.metadata.log.segment.bytes internal.metadata.max.batch.size.in.bytes log.dir.failure.timeout.ms \
            log.flush.offset.checkpoint.interval.ms log.flush.start.offset.checkpoint.interval.ms \
            metadata.log.max.record.bytes.between.snapshots metadata.log.max.snapshot.interval.ms \
            metadata.log.segment.bytes metadata.log.segment.ms metadata.max.idle.interval.ms \
            metadata.max.retention.bytes metadata.max.retention.ms offsets.load.buffer.size \
            producer.id.expiration.check.interval.ms producer.purgatory.purge.interval.requests \
            queued.max.request.bytes queued.max.requests server.max.startup.time.ms unstable.api.versions.enable \
            unstable.feature.versions.enable",
    },
    Ignored {
        status: Status::Meaningless,
        why: "Corelane loads no Java classes",
        prefixes: &["config.providers."],
        names: "alter.config.policy.class.name config.providers create.topic.policy.class.name \
            kafka.metrics.polling.interval.secs kafka.metrics.reporters metric.reporters metrics.num.samples \
            metrics.recording.level metrics.sample.window.ms telemetry.max.bytes",
    },
    Ignored {
        status: Status::MissingFeature,
        why: "replication is not throttled",
        prefixes: &[],
        names: "follower.replication.throttled.rate leader.replication.throttled.rate \
            replica.alter.log.dirs.io.max.bytes.per.second",
    },
    Ignored {
        status: Status::Meaningless,
        why: "the controllers' protocol is Corelane's own, and a node waits for them as long as it takes",
        prefixes: &[],
        names: "controller.quorum.append.linger.ms controller.quorum.auto.join.enable \
            controller.quorum.election.backoff.max.ms controller.quorum.fetch.max.bytes \
            controller.quorum.fetch.snapshot.max.bytes controller.quorum.fetch.timeout.ms \
            controller.quorum.request.timeout.ms controller.quorum.retry.backoff.ms controller.socket.timeout.ms \
            initial.broker.registration.timeout.ms",
    },
    Ignored {
        status: Status::Meaningless,
        why: "followers fetch shard to shard, on connections that Corelane tunes itself",
        prefixes: &[],
        names: "num.replica.alter.log.dirs.threads replica.fetch.backoff.ms replica.fetch.min.bytes \
            replica.fetch.response.max.bytes replica.fetch.wait.max.ms replica.socket.receive.buffer.bytes \
            replica.socket.timeout.ms request.timeout.ms socket.connection.setup.timeout.max.ms \
            socket.connection.setup.timeout.ms",
    },
    Ignored {
        status: Status::MissingFeature,
        why: "this version does not implement it",
        prefixes: &[],
        names: "cordoned.log.dirs group.consumer.assignment.interval.ms group.consumer.max.assignment.interval.ms \
            group.consumer.migration.policy group.consumer.min.assignment.interval.ms \
            group.consumer.regex.refresh.interval.ms group.coordinator.rebalance.protocols \
            offsets.topic.compression.codec",
    },
];
