//! The settings of TLS, and of how nodes call each other.

use super::int;
use crate::config::setting::{Kind, Setting};

const STORE_TYPE: &str = "PEM is what Corelane reads. A store that proves to be JKS or PKCS12 stops the start with the \
                          command that converts it.";

pub(super) const TRANSPORT: &[Setting] = &[
    Setting::optional(
        "ssl.keystore.location",
        Kind::Text,
        "A PEM file with the private key and its certificate chain. It is read again when it changes.",
    ),
    Setting::new("ssl.keystore.type", Kind::Text, "PEM", STORE_TYPE),
    Setting::optional(
        "ssl.truststore.location",
        Kind::Text,
        "A PEM file with the certificates to trust. It is read again when it changes.",
    ),
    Setting::new("ssl.truststore.type", Kind::Text, "PEM", STORE_TYPE),
    Setting::new(
        "ssl.client.auth",
        Kind::Text,
        "none",
        "Whether a client's certificate is required, requested or none of the two. SASL_SSL listeners and HTTPS heed \
         only their own form of this setting.",
    ),
    Setting::new(
        "ssl.principal.mapping.rules",
        Kind::Text,
        "DEFAULT",
        "From a certificate's subject to a user: RULE:PATTERN/REPLACEMENT/ with L or U to change the case, or DEFAULT.",
    ),
    Setting::new("ssl.enabled.protocols", Kind::List, "TLSv1.2,TLSv1.3", "Older versions are never used."),
    Setting::optional("ssl.cipher.suites", Kind::List, "The suites allowed, by Java's names. Empty allows all nine."),
    Setting::new(
        "ssl.endpoint.identification.algorithm",
        Kind::Text,
        "https",
        "Empty lets another node's certificate be for any host name.",
    ),
    Setting::new(
        "ssl.handshake.timeout.ms",
        int(1),
        "10000",
        "How long a client's handshake may take. Corelane's own.",
    ),
    Setting::new(
        "admin.listener.tls",
        Kind::Bool,
        "false",
        "Whether admin.listener speaks HTTPS, by the ssl settings and their overrides after admin. Corelane's own.",
    ),
    Setting::optional(
        "security.inter.broker.protocol",
        Kind::Text,
        "Chooses the listener at which brokers reach each other by its protocol, in place of its name.",
    ),
    Setting::optional(
        "sasl.mechanism.inter.broker.protocol",
        Kind::Text,
        "How a broker logs in to the others. By default, the first mechanism whose sasl.jaas.config has a username.",
    ),
    Setting::optional("sasl.mechanism.controller.protocol", Kind::Text, "The same for logging in to the controllers."),
];
