//! The settings that the replicas run with, and the bounds that follow from them.
//!
//! Timings are shorter than the defaults, so that more faults outlast them in an hour.

use std::time::Duration;

pub(crate) const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub(crate) const KEEPALIVE: Duration = seconds(1);
pub(crate) const WATCH_TIMEOUT: Duration = seconds(12);
/// At the least, 8 s, proofs come every 3 s and are most of a campaign's work.
pub(crate) const WATCH_LAG: Duration = seconds(12);
pub(crate) const WATCH_AUDIT: Duration = seconds(20);
pub(crate) const WATCH_GRACE: Duration = seconds(18);
pub(crate) const LEASE_DURATION: Duration = seconds(8);
pub(crate) const RENEW_DEADLINE: Duration = seconds(6);
pub(crate) const RETRY_PERIOD: Duration = seconds(1);

pub(crate) const SETTINGS: [(&str, Duration); 8] = [
    ("KEEPALIVE", KEEPALIVE),
    ("WATCH_TIMEOUT", WATCH_TIMEOUT),
    ("WATCH_LAG", WATCH_LAG),
    ("WATCH_AUDIT", WATCH_AUDIT),
    ("WATCH_GRACE", WATCH_GRACE),
    ("LEASE_DURATION", LEASE_DURATION),
    ("RENEW_DEADLINE", RENEW_DEADLINE),
    ("RETRY_PERIOD", RETRY_PERIOD),
];

/// The longest that an undisturbed request or signal takes to arrive, on a busy machine.
pub(crate) const TRANSIT: Duration = seconds(2);

/// The round trips by which a slow link stretches `WATCH_LAG`.
pub(crate) const LAG_ROUND_TRIPS: u32 = 6;

/// The lists whose time a stale mirror's grace does not count.
pub(crate) const EXCUSED_LISTS: u32 = 3;

/// The apiserver gives a stalled watch cache this long, and then answers a list from etcd.
pub(crate) const CACHE_WAIT: Duration = seconds(3);

/// A round trip that no fault slows, on a busy machine.
pub(crate) const BUSY_ROUND_TRIP: Duration = Duration::from_millis(250);

/// A replica's estimate of the round trip falls by half with each ping, so it outlasts a slow link.
pub(crate) const ROUND_TRIP_MEMORY: Duration = seconds(5);

/// A request of the checker's that takes this long shows that the machine itself is slow.
pub(crate) const SLUGGISH: Duration = seconds(1);

/// A Pod's default grace period, within which a process that is stopping must have exited.
pub(crate) const TERMINATION: Duration = seconds(30);

/// From the end of a storm until everything is right and quiet.
pub(crate) const RECOVERY: Duration = seconds(60);

/// How long nothing but the Lease must be written for writes to count as stopped.
pub(crate) const QUIET: Duration = seconds(5);
