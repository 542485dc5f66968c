//! TLS from Kafka's `ssl.*` settings, for brokers and clients alike. It knows nothing of either.

mod certificate;
mod endpoints;
mod principal_rules;
mod reload;
mod session;
mod settings;
mod stores;
mod subject;
mod verify;
mod wording;

pub use endpoints::{Acceptor, Connector, server_name};
pub use reload::{Reloadable, watch};
pub use session::Session;
pub use settings::{Settings, Value, is_known};
pub use wording::{explain, explain_cause, explain_handshake};
