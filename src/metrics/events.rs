//! Counters without labels, which any thread may raise: `metrics::count(Counter::Denied)`.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

const STRIPES: usize = 128;

macro_rules! counters {
    ($($variant:ident: $name:literal, $help:literal;)*) => {
        #[derive(Clone, Copy)]
        pub enum Counter {
            $($variant),*
        }

        impl Counter {
            /// With their names and descriptions.
            pub const ALL: &[(Self, &str, &str)] = &[$((Self::$variant, $name, $help)),*];
        }
    };
}

counters! {
    IsrExpanded: "corelane_isr_expands_total", "Replicas that joined the ISR of a partition which this broker leads.";
    IsrShrunk: "corelane_isr_shrinks_total", "Replicas that left the ISR of a partition which this broker leads.";
    LeadershipGained: "corelane_leaderships_gained_total", "Times that this broker took over a partition.";
    RefusedConnection: "corelane_refused_connections_total", "Connections closed at once, because of a limit.";
    FailedLogin: "corelane_failed_logins_total", "Attempts to authenticate that failed.";
    Denied: "corelane_denials_total", "Operations that the ACLs did not allow.";
    Throttled: "corelane_throttled_requests_total", "Requests that were held back by a quota.";
    NoRoom: "corelane_coordinator_full_total", "Requests refused by the bound on groups or on transactional ids.";
}

/// Aligned, so that threads share no cache line.
#[repr(align(128))]
struct Stripe([AtomicU64; Counter::ALL.len()]);

static COUNTS: [Stripe; STRIPES] = [const { Stripe([const { AtomicU64::new(0) }; Counter::ALL.len()]) }; STRIPES];
static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static OWN: &'static Stripe = &COUNTS[THREADS.fetch_add(1, Ordering::Relaxed) % STRIPES];
}

pub fn count(counter: Counter) {
    count_by(counter, 1);
}

pub fn count_by(counter: Counter, amount: usize) {
    OWN.with(|own| own.0[counter as usize].fetch_add(amount as u64, Ordering::Relaxed));
}

impl Counter {
    pub fn total(self) -> u64 {
        COUNTS.iter().map(|stripe| stripe.0[self as usize].load(Ordering::Relaxed)).sum()
    }
}
