//! A process at rest holds no more than it did at rest before.

use wakeful_e2e::usage::Footprint;

use super::{Rule, Violation};
use crate::fault::Fault;
use crate::history::{At, History, Sample};

/// Buffers and the allocator's pools reach their size in a process's first storms.
const MEMORY_ALLOWANCE_KIB: u64 = 1024;
/// A connection may be closing while its replacement opens, and a probe may be under way.
const DESCRIPTOR_ALLOWANCE: u64 = 5;
/// Threads for blocking calls stay for a while after their last one.
const THREAD_ALLOWANCE: u64 = 4;

/// The first sample from `since` on with the same process and Leases as `now`, unless that is `now`.
fn baseline<'a>(history: &'a History, now: &Sample, since: At) -> Option<&'a Sample> {
    let mut earlier = history.samples.iter().filter(|it| (since..now.at).contains(&it.at));
    earlier.find(|it| it.life == now.life && it.leases == now.leases)
}

/// An allocator keeps some of the memory that a heavy tenant's objects took, so memory is compared
/// only from the last such tenant on.
fn memory_baseline<'a>(history: &'a History, now: &Sample) -> Option<&'a Sample> {
    let tenants = history.episodes.iter().filter(|it| matches!(it.fault, Fault::HeavyTenant(..)));
    let last = tenants.map(|it| it.from).filter(|&from| from < now.at).max();
    baseline(history, now, last.unwrap_or_default())
}

/// The first and last samples of the process whose memory was compared over the longest time.
pub(crate) fn memory_growth(history: &History) -> Option<(&Sample, &Sample)> {
    let pairs =
        history.samples.iter().filter_map(|now| Some((memory_baseline(history, now)?, now)));
    pairs.max_by_key(|(first, now)| (now.at - first.at, now.leases.len()))
}

pub(super) fn leaks(history: &History) -> Vec<Violation> {
    let judge = |now: &Sample| {
        let compare = |first: Option<&Sample>, what, figure: fn(Footprint) -> u64, allowance| {
            let (first, name) = (first?, history.name(now.life));
            let (before, after, time) =
                (figure(first.footprint), figure(now.footprint), now.at - first.at);
            let detail = format!("{name} went from {before} to {after} {what} in {time:.0?}");
            (after > before + allowance).then(|| Rule::NothingGrows.broken(now.at, detail))
        };
        let (first, for_memory) = (baseline(history, now, At::ZERO), memory_baseline(history, now));
        [
            compare(for_memory, "KiB of memory", |it| it.memory_kib, MEMORY_ALLOWANCE_KIB),
            compare(first, "descriptors", |it| it.descriptors, DESCRIPTOR_ALLOWANCE),
            compare(first, "threads", |it| it.threads, THREAD_ALLOWANCE),
        ]
    };
    history.samples.iter().flat_map(judge).flatten().collect()
}
