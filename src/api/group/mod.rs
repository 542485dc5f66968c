//! Requests of the group kind.

use super::handler::{Route, route};

/// One `route::<SomeRequest>()` for each handler.
pub const ROUTES: &[Route] = &[];
