//! Everything that was done and seen in a campaign, as plain data for the checker.

use std::collections::BTreeMap;
use std::time::Duration;

use wakeful_e2e::usage::Footprint;
use wakeful_e2e::{COMPILE_LEASE_NAME, LEASE_NAME};

use crate::census::Counts;
use crate::fault::{Fault, Harm};

/// The time since the campaign began.
pub(crate) type At = Duration;

pub(crate) const PODS: [&str; 3] = ["a", "b", "c"];

#[derive(Debug, Default)]
pub(crate) struct History {
    pub(crate) episodes: Vec<Episode>,
    pub(crate) lives: Vec<Life>,
    pub(crate) lease_writes: Vec<LeaseWrite>,
    pub(crate) writes: Vec<Write>,
    pub(crate) ticks: Vec<Tick>,
    pub(crate) counts: Counts,
    pub(crate) probes: Vec<Probe>,
    pub(crate) rivalry: Vec<RivalStep>,
    pub(crate) calms: Vec<Calm>,
    pub(crate) samples: Vec<Sample>,
}

/// A fault that was in force.
#[derive(Clone, Debug)]
pub(crate) struct Episode {
    pub(crate) fault: Fault,
    /// `None` is every replica.
    pub(crate) pod: Option<usize>,
    pub(crate) from: At,
    pub(crate) until: At,
}

/// One process.
#[derive(Clone, Debug)]
pub(crate) struct Life {
    pub(crate) pod: usize,
    pub(crate) started: At,
    pub(crate) end: Option<End>,
}

#[derive(Clone, Debug)]
pub(crate) struct End {
    pub(crate) at: At,
    pub(crate) status: Status,
    /// For the timeline only: the checker does not take a process's word.
    pub(crate) last_line: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Code(i32),
    Signal(i32),
}

/// Each has terms of its own, and covers its own writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lease {
    Statuses,
    Policies,
}

impl Lease {
    pub(crate) const ALL: [Self; 2] = [Self::Statuses, Self::Policies];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Statuses => LEASE_NAME,
            Self::Policies => COMPILE_LEASE_NAME,
        }
    }
}

/// A write to a Lease that committed or may have, from the audit log.
#[derive(Clone, Debug)]
pub(crate) struct LeaseWrite {
    pub(crate) lease: Lease,
    pub(crate) pod: usize,
    pub(crate) at: At,
    /// Its `acquireTime`, which all writes of one claim share.
    pub(crate) claim: String,
    pub(crate) is_release: bool,
    pub(crate) is_confirmed: bool,
}

/// Any other write that a replica asked for, from the audit log.
#[derive(Clone, Debug)]
pub(crate) struct Write {
    /// The Lease that it needs.
    pub(crate) lease: Lease,
    pub(crate) pod: usize,
    pub(crate) at: At,
    pub(crate) what: String,
    pub(crate) is_update: bool,
    pub(crate) is_forbidden: bool,
    /// The `resourceVersion` in its body.
    pub(crate) basis: Option<u64>,
}

/// The revision that storage gave to a write of the checker's own.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tick {
    pub(crate) sent: At,
    pub(crate) revision: u64,
}

/// From `at` until the next count, etcd held at least so many of one mirror's objects.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Count {
    pub(crate) at: At,
    pub(crate) at_least: u64,
}

/// What a process answered on `/readyz`, and then on `/metrics`.
#[derive(Clone, Debug)]
pub(crate) struct Probe {
    pub(crate) life: usize,
    pub(crate) sent: At,
    pub(crate) answered: At,
    pub(crate) is_ready: bool,
    pub(crate) is_stopping: bool,
    /// Those of which it says that it holds a term.
    pub(crate) leases: Vec<Lease>,
    /// The size of each mirror.
    pub(crate) objects: BTreeMap<String, u64>,
    /// For how long its stalest mirror has been stale.
    pub(crate) stale_for: Duration,
}

/// The rival read its own entry on a route, and perhaps wrote a later one.
#[derive(Clone, Debug)]
pub(crate) struct RivalStep {
    pub(crate) at: At,
    pub(crate) route: String,
    pub(crate) uid: String,
    /// The serial number in the entry, or 0 without one.
    pub(crate) found: u64,
    pub(crate) wrote: Option<u64>,
}

/// The part of a round without faults or edits.
#[derive(Clone, Debug)]
pub(crate) struct Calm {
    pub(crate) from: At,
    pub(crate) until: At,
    /// Since when every look found all objects right and all replicas ready.
    pub(crate) right_since: Option<At>,
    /// What the last look that found anything found.
    pub(crate) wrongs: Vec<String>,
}

/// What a process held at the end of a calm, and under which Leases it worked.
#[derive(Clone, Debug)]
pub(crate) struct Sample {
    pub(crate) life: usize,
    pub(crate) at: At,
    pub(crate) leases: Vec<Lease>,
    pub(crate) footprint: Footprint,
}

impl History {
    pub(crate) fn episodes_of(&self, pod: usize) -> impl Iterator<Item = &Episode> {
        self.episodes.iter().filter(move |episode| episode.pod.is_none_or(|hit| hit == pod))
    }

    /// For how much of the time from `from` to `until` some fault did `harm` to `pod`.
    pub(crate) fn harmed(&self, pod: usize, harm: Harm, from: At, until: At) -> Duration {
        let span = |it: &Episode| Some((it.from, it.until + it.fault.aftermath(harm)?));
        covered(self.episodes_of(pod).filter_map(span).collect(), from, until)
    }

    /// The Lease that `pod` has written last.
    pub(crate) fn last_lease_of(&self, pod: usize) -> Option<Lease> {
        self.lease_writes.iter().rfind(|it| it.pod == pod && !it.is_release).map(|it| it.lease)
    }

    /// A process's name in reports: its Pod's, and how many ran there before it.
    pub(crate) fn name(&self, life: usize) -> String {
        let pod = self.lives[life].pod;
        let earlier = self.lives[..life].iter().filter(|other| other.pod == pod).count();
        format!("{}#{earlier}", PODS[pod])
    }

    pub(crate) fn injected(&self) -> usize {
        self.episodes.iter().filter(|episode| episode.fault != Fault::Sluggish).count()
    }
}

/// How much of the time from `from` to `until` lies in any of `spans`.
pub(crate) fn covered(mut spans: Vec<(At, At)>, from: At, until: At) -> Duration {
    spans.sort();
    let (mut counted_to, mut total) = (from, Duration::ZERO);
    for (start, end) in spans {
        total += end.min(until).saturating_sub(start.max(counted_to));
        counted_to = counted_to.max(end);
    }
    total
}
