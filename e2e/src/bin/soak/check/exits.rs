//! Every exit has a documented code, and a fault that explains it.

use wakeful_e2e::Signal;

use super::{Rule, Violation};
use crate::fault::{Fault, Harm, Permission};
use crate::history::{At, End, History, Lease, Life, Status};
use crate::limits::{RENEW_DEADLINE, RETRY_PERIOD, TERMINATION, TRANSIT, WATCH_GRACE, seconds};

pub(super) fn unexplained_exits(history: &History) -> Vec<Violation> {
    let judge = |(index, life): (usize, &Life)| {
        let end = life.end.as_ref().filter(|end| !is_explained(history, life, end))?;
        let detail = format!("nothing explains {:?} of {}", end.status, history.name(index));
        Some(Rule::ExitsAreExplained.broken(end.at, detail))
    };
    history.lives.iter().enumerate().filter_map(judge).collect()
}

fn is_explained(history: &History, life: &Life, end: &End) -> bool {
    let since = |window: At| end.at.saturating_sub(window).max(life.started);
    let struck = |fault, window| {
        let mut episodes = history.episodes_of(life.pod);
        episodes.any(|it| it.fault == fault && it.from <= end.at && since(window) <= it.until)
    };
    match end.status {
        Status::Signal(number) if number == Signal::KILL.as_raw() => {
            struck(Fault::Sigkill, TRANSIT)
        }
        // It was asked to stop before it had set up its handler.
        Status::Signal(number) if number == Signal::TERM.as_raw() => {
            struck(Fault::Sigterm, TRANSIT) && end.at < life.started + TRANSIT
        }
        Status::Code(0) => struck(Fault::Sigterm, TRANSIT),
        // A panic or a stall also exits 1, so the revocation must have cost this process a write,
        // or have taken its reads for a whole grace.
        Status::Code(1) => {
            let mut refused = history.writes.iter().filter(|it| it.is_forbidden);
            let lost_a_write = struck(Fault::Revoke(Permission::Write), TERMINATION)
                && refused
                    .any(|it| it.pod == life.pod && (since(TERMINATION)..=end.at).contains(&it.at));
            lost_a_write || lost_its_reads(history, life, end.at)
        }
        // A failure is followed by a drain, and only then by the exit.
        Status::Code(3) => (0..=TERMINATION.as_secs()).map(seconds).any(|drain| {
            let (from, failed) = (since(WATCH_GRACE + drain), since(drain));
            history.harmed(life.pod, Harm::BlocksMirrors, from, failed) + TRANSIT >= WATCH_GRACE
        }),
        // The work under its other Lease drains first, which takes time only if answers are held.
        Status::Code(4) => (0..=TERMINATION.as_secs()).map(seconds).any(|drain| {
            history.harmed(life.pod, Harm::DelaysAnswers, since(drain), end.at) >= drain
                && lost_a_lease(history, life, since(drain))
        }),
        _ => false,
    }
}

fn lost_its_reads(history: &History, life: &Life, at: At) -> bool {
    history.episodes_of(life.pod).any(|it| {
        it.fault == Fault::Revoke(Permission::Read)
            && it.from.max(life.started) + WATCH_GRACE <= at
            && at <= it.until + TRANSIT
    })
}

/// Whether faults can have cost this process a Lease just before `at`.
fn lost_a_lease(history: &History, life: &Life, at: At) -> bool {
    let from = at.saturating_sub(RENEW_DEADLINE + TRANSIT).max(life.started);
    let has_claimed = |lease| {
        let mut writes =
            history.lease_writes.iter().filter(|it| (life.started..=at).contains(&it.at));
        writes.any(|it| (it.lease, it.pod) == (lease, life.pod))
    };
    let mut recent = history.episodes_of(life.pod).filter(|it| it.from <= at && from <= it.until);
    // The outage may begin just before a renewal is due, and end just after one has left.
    let outlasted = RENEW_DEADLINE - 2 * RETRY_PERIOD - TRANSIT / 2;
    recent.any(|it| matches!(it.fault, Fault::DeleteLease(lease) if has_claimed(lease)))
        || Lease::ALL.into_iter().any(has_claimed)
            && history.harmed(life.pod, Harm::BlocksRenewals, from, at) >= outlasted
}
