//! Broker settings without effect that Kafka lets change while it runs. Tools that tune them expect that to succeed.

use super::{int, long};
use crate::config::setting::{Kind, Setting, Status};

const fn sizing(name: &'static str, kind: Kind, default: &'static str) -> Setting {
    let meaning = "Means nothing here: Corelane sizes its threads, queues and files itself.";
    Setting { status: Status::Meaningless, dynamic: true, ..Setting::new(name, kind, default, meaning) }
}

const fn renewal(name: &'static str, kind: Kind, default: &'static str) -> Setting {
    let meaning = "No effect: there is no Kerberos ticket or OAuth token to renew.";
    Setting { status: Status::MissingFeature, dynamic: true, ..Setting::new(name, kind, default, meaning) }
}

const FRACTION: Kind = Kind::Double(0.0, 1.0);

pub(in crate::config) static IDLE: &[Setting] = &[
    sizing("background.threads", int(1), "10"),
    sizing("log.cleaner.io.buffer.load.factor", FRACTION, "0.9"),
    sizing("log.cleaner.io.buffer.size", int(0), "524288"),
    sizing("num.io.threads", int(1), "8"),
    sizing("num.network.threads", int(1), "3"),
    sizing("num.recovery.threads.per.data.dir", int(1), "2"),
    sizing("num.replica.fetchers", int(0), "1"),
    renewal("sasl.kerberos.min.time.before.relogin", long(i64::MIN), "60000"),
    renewal("sasl.kerberos.ticket.renew.jitter", FRACTION, "0.05"),
    renewal("sasl.kerberos.ticket.renew.window.factor", FRACTION, "0.8"),
    renewal("sasl.login.refresh.buffer.seconds", Kind::Short(0, 3600), "300"),
    renewal("sasl.login.refresh.min.period.seconds", Kind::Short(0, 900), "60"),
    renewal("sasl.login.refresh.window.factor", FRACTION, "0.8"),
    renewal("sasl.login.refresh.window.jitter", FRACTION, "0.05"),
];
