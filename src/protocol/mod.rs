//! Bounded decoding of requests.
