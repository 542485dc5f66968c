//! Checks of a Linux host.
