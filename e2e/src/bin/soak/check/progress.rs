//! A replica that looks well is well, and the cluster comes to rest.

use std::time::Duration;

use super::terms::{tenure_of, tenures};
use super::{Rule, Violation};
use crate::fault::Fault;
use crate::history::{At, Calm, Episode, History, Lease, Probe, covered};
use crate::limits::{
    BUSY_ROUND_TRIP, CACHE_WAIT, EXCUSED_LISTS, LAG_ROUND_TRIPS, QUIET, RECOVERY,
    ROUND_TRIP_MEMORY, TERMINATION, TRANSIT, WATCH_GRACE, WATCH_LAG,
};

/// For each mirror, how long etcd had held more objects than `probe` found in it.
pub(crate) fn lags<'a>(
    history: &'a History,
    probe: &'a Probe,
) -> impl Iterator<Item = (&'a str, Duration)> {
    probe.objects.iter().filter_map(|(mirror, &size)| {
        let counts = history.counts.get(mirror)?;
        let so_far = &counts[..counts.partition_point(|count| count.at <= probe.answered)];
        let outgrown = so_far.iter().rev().take_while(|count| count.at_least > size).last();
        Some((&**mirror, outgrown.map_or(Duration::ZERO, |it| probe.sent.saturating_sub(it.at))))
    })
}

/// `WATCH_LAG`, stretched by the round trips of the replica's link.
fn allowed_lag(history: &History, probe: &Probe) -> Duration {
    let episodes = history.episodes_of(history.lives[probe.life].pod);
    let recent =
        episodes.filter(|it| (it.from..=it.until + ROUND_TRIP_MEMORY).contains(&probe.sent));
    let added = recent.map(|it| it.fault.round_trip()).max().unwrap_or_default();
    WATCH_LAG + LAG_ROUND_TRIPS * (BUSY_ROUND_TRIP + added)
}

pub(super) fn ready_on_stale_data(history: &History) -> Vec<Violation> {
    let judge = |probe: &Probe| {
        let (mirror, lag) = lags(history, probe).max_by_key(|&(_, lag)| lag)?;
        (lag > WATCH_LAG && lag > allowed_lag(history, probe)).then(|| {
            let detail = format!("{} is ready on {mirror} {lag:.1?} old", history.name(probe.life));
            Rule::ReadyMeansFresh.broken(probe.sent, detail)
        })
    };
    history.probes.iter().filter(|probe| probe.is_ready).filter_map(judge).collect()
}

/// Processes that should have exited: they are stale past the grace, or lead without a term.
pub(super) fn zombies(history: &History) -> Vec<Violation> {
    let tenures = tenures(history);
    let judge = |probe: &Probe| {
        let pod = history.lives[probe.life].pod;
        let lacks_a_term = |lease: &&Lease| {
            let own = tenure_of(&tenures, **lease, pod, probe.answered);
            own.is_none_or(|own| tenures[own].until + TRANSIT < probe.sent)
        };
        // A process cannot exit while it is stopped.
        let stops = || history.episodes_of(pod).filter(|it| it.fault == Fault::Sigstop);
        let just_thawed = || stops().any(|it| (it.from..it.until + TRANSIT).contains(&probe.sent));
        // Nor can it notice a lapse, so its grace begins at the thaw.
        let lapsed = probe.sent.saturating_sub(probe.stale_for);
        let frozen = stops().find(|it| (it.from..it.until).contains(&lapsed));
        let unnoticed = frozen.map_or(Duration::ZERO, |it| it.until - lapsed);
        let allowed = WATCH_GRACE + if probe.is_stopping { TERMINATION } else { TRANSIT };
        let excused = || unnoticed + listing(history, pod, lapsed, probe.sent);
        let is_overdue = probe.stale_for > allowed && probe.stale_for > allowed + excused();
        let why = if is_overdue && !just_thawed() {
            format!("has been stale for {:.1?}", probe.stale_for)
        } else {
            let lease = probe.leases.iter().find(lacks_a_term)?;
            format!("says that it holds the Lease for {lease:?}, and has no term")
        };
        let detail = format!("{} {why}", history.name(probe.life));
        Some(Rule::AliveMeansProgress.broken(probe.sent, detail))
    };
    history.probes.iter().filter_map(judge).collect()
}

/// The most that faults can have added to lists that brought objects, which a grace does not count.
fn listing(history: &History, pod: usize, from: At, until: At) -> Duration {
    let span = |it: &Episode| {
        let start = it.from.max(from);
        let lists_of = |each: Duration| Some((start, it.until.min(start + EXCUSED_LISTS * each)));
        match it.fault {
            Fault::StallCache(_) => lists_of(CACHE_WAIT),
            Fault::Slow(_) | Fault::SlowLink(_) => {
                lists_of(LAG_ROUND_TRIPS * it.fault.round_trip())
            }
            // A list that was held brings nothing until the fault has ended.
            Fault::Partition | Fault::HoldWatch(_) | Fault::FreezeEtcd | Fault::Sluggish => {
                (it.until <= until).then_some((start, it.until))
            }
            _ => None,
        }
    };
    covered(history.episodes_of(pod).filter_map(span).collect(), from, until)
}

/// How long it took until all was right and nothing more was written, if that was seen to last.
pub(crate) fn recovery(history: &History, calm: &Calm) -> Option<Duration> {
    let writes = history.writes.iter().map(|write| write.at).filter(|&at| at <= calm.until);
    let at_rest = writes.fold(calm.right_since?, Duration::max);
    (at_rest + QUIET <= calm.until).then(|| at_rest - calm.from)
}

pub(super) fn failed_recoveries(history: &History) -> Vec<Violation> {
    let judge = |calm: &Calm| {
        let why = match (recovery(history, calm), calm.right_since) {
            (Some(took), _) if took <= RECOVERY => return None,
            (_, Some(since)) if since <= calm.from + RECOVERY => "writes go on".into(),
            _ => calm.wrongs.join("; "),
        };
        let detail = format!("{RECOVERY:?} after the storm: {why}");
        Some(Rule::CalmBringsOrder.broken(calm.from + RECOVERY, detail))
    };
    history.calms.iter().filter_map(judge).collect()
}
