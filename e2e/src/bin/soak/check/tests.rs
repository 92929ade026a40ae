//! Each rule passes a history that keeps it, and fails one that only just breaks it.

use wakeful_e2e::tenants::Shape;
use wakeful_e2e::usage::Footprint;

use super::*;
use crate::fault::{Fault, Permission, WebhookFailure};
use crate::history::*;
use crate::limits::seconds;

/// Pod 0 has run from the start, and has renewed the Lease from second 10 to second 20. So its
/// term ends at second 26.
fn led() -> History {
    let mut history = History::default();
    history.lives.push(Life { pod: 0, started: seconds(0), end: None });
    for at in [10, 15, 20] {
        history.renew(0, "first", at);
    }
    history
}

impl History {
    fn renew(&mut self, pod: usize, claim: &str, at: u64) -> &mut LeaseWrite {
        let (at, claim) = (seconds(at), claim.into());
        self.lease_writes.push(LeaseWrite {
            lease: Lease::Statuses,
            pod,
            at,
            claim,
            is_release: false,
            is_confirmed: true,
        });
        self.lease_writes.last_mut().unwrap()
    }

    fn write(&mut self, pod: usize, at: u64) -> &mut Write {
        let what = "patch".into();
        self.writes.push(Write {
            lease: Lease::Statuses,
            pod,
            at: seconds(at),
            what,
            is_update: true,
            is_forbidden: false,
            basis: Some(1),
        });
        self.writes.last_mut().unwrap()
    }

    fn fault(&mut self, fault: Fault, pod: usize, from: u64, until: u64) {
        let pod = (!fault.hits_every_replica()).then_some(pod);
        self.episodes.push(Episode { fault, pod, from: seconds(from), until: seconds(until) });
    }

    fn tick(&mut self, at: u64, revision: u64) {
        self.ticks.push(Tick { sent: seconds(at), revision });
    }

    fn count(&mut self, mirror: &str, at: u64, at_least: u64) {
        self.counts.entry(mirror.into()).or_default().push(Count { at: seconds(at), at_least });
    }

    fn exit(&mut self, at: u64, status: Status) {
        self.lives[0].end = Some(End { at: seconds(at), status, last_line: String::new() });
    }

    fn sample(&mut self, at: u64, leases: &[Lease], [memory_kib, descriptors, threads]: [u64; 3]) {
        let footprint = Footprint { memory_kib, descriptors, threads };
        self.samples.push(Sample { life: 0, at: seconds(at), leases: leases.into(), footprint });
    }

    fn probe(&mut self, at: u64, objects: &[(&str, u64)]) -> &mut Probe {
        self.probes.push(Probe {
            life: 0,
            sent: seconds(at),
            answered: seconds(at),
            is_ready: true,
            is_stopping: false,
            leases: Vec::new(),
            objects: objects.iter().map(|&(mirror, size)| (mirror.into(), size)).collect(),
            stale_for: seconds(0),
        });
        self.probes.last_mut().unwrap()
    }

    /// Asserts which rules are broken, and at which seconds.
    #[track_caller]
    fn breaks(&self, expected: &[(Rule, u64)]) {
        let found = violations(self);
        let brief: Vec<_> = found.iter().map(|it| (it.rule, it.at.as_secs())).collect();
        assert_eq!(brief, expected, "{found:#?}");
    }
}

#[test]
fn a_write_needs_a_term_and_one_just_behind_it_is_counted() {
    let mut history = led();
    for (pod, at) in [(0, 9), (0, 11), (1, 12), (0, 26), (0, 27), (0, 29)] {
        history.write(pod, at);
    }
    history.breaks(&[9, 12, 29].map(|at| (Rule::OnlyTheHolderWrites, at)));
    assert_eq!(late_writes(&history).len(), 4);
}

#[test]
fn a_term_covers_only_the_writes_of_its_own_lease() {
    let mut history = led();
    history.renew(1, "other", 11).lease = Lease::Policies;
    history.write(1, 12).lease = Lease::Policies;
    history.write(0, 13).lease = Lease::Policies;
    history.write(1, 14);
    history.write(0, 19);
    history.breaks(&[13, 14].map(|at| (Rule::OnlyTheHolderWrites, at)));
}

#[test]
fn a_release_ends_a_term_and_so_does_a_successors_first_write() {
    let mut released = led();
    released.renew(0, "first", 21).is_release = true;
    released.write(0, 24);
    released.breaks(&[(Rule::OnlyTheHolderWrites, 24)]);

    let mut overlapped = led();
    overlapped.renew(1, "second", 19);
    overlapped.write(0, 24);
    overlapped.breaks(&[]);
    overlapped.write(1, 21);
    overlapped.breaks(&[(Rule::OnlyTheHolderWrites, 24)]);
}

#[test]
fn a_late_renewal_covers_neither_the_writes_nor_the_leading_before_it() {
    let mut history = led();
    history.renew(0, "first", 35);
    history.write(0, 30);
    history.probe(31, &[]).leases = vec![Lease::Statuses];
    history.breaks(&[(Rule::OnlyTheHolderWrites, 30), (Rule::AliveMeansProgress, 31)]);
    let spans = tenures(&history).into_iter().map(|it| (it.from.as_secs(), it.until.as_secs()));
    assert_eq!(Vec::from_iter(spans), [(10, 26), (35, 41)]);
}

#[test]
fn a_late_renewal_gives_no_term_once_a_successor_has_written() {
    let mut history = led();
    history.renew(1, "second", 30);
    history.write(1, 31);
    history.renew(0, "first", 32);
    history.write(0, 33);
    history.write(1, 36);
    history.breaks(&[(Rule::OnlyTheHolderWrites, 33)]);
}

#[test]
fn a_claim_that_was_never_confirmed_gives_no_term() {
    let mut history = led();
    history.renew(1, "second", 30).is_confirmed = false;
    history.write(1, 31);
    history.breaks(&[(Rule::OnlyTheHolderWrites, 31)]);
}

#[test]
fn a_held_write_is_excused_unless_it_names_a_version_from_after_the_term() {
    let mut history = led();
    history.write(0, 40).basis = Some(7);
    history.fault(Fault::HoldBothLeases, 0, 20, 40);
    history.fault(Fault::HoldWrites, 1, 20, 40);
    history.breaks(&[(Rule::OnlyTheHolderWrites, 40)]);

    history.fault(Fault::HoldWrites, 0, 25, 33);
    history.fault(Fault::FreezeEtcd, 0, 32, 40);
    history.tick(22, 3);
    history.breaks(&[]);
    history.tick(30, 6);
    history.breaks(&[(Rule::OnlyTheHolderWrites, 40)]);
}

#[test]
fn an_update_needs_a_version_and_a_create_does_not() {
    let mut history = led();
    history.write(0, 11).basis = None;
    history.breaks(&[(Rule::UpdatesAreConditional, 11)]);
    history.writes[0].is_update = false;
    history.breaks(&[]);
}

#[test]
fn the_rivals_entry_may_run_ahead_of_its_replies_but_never_back() {
    let mut history = led();
    let steps =
        [("x", 0, Some(1)), ("x", 1, None), ("x", 2, Some(3)), ("y", 0, None), ("x", 2, None)];
    for (at, (uid, found, wrote)) in (0..).map(seconds).zip(steps) {
        history.rivalry.push(RivalStep { at, route: "r".into(), uid: uid.into(), found, wrote });
    }
    history.breaks(&[(Rule::RivalEntriesSurvive, 4)]);
}

#[test]
fn no_mirror_of_a_ready_replica_may_be_too_small_for_longer_than_the_lag() {
    for (behind, current) in [("services", "configmaps"), ("configmaps", "services")] {
        let mut history = led();
        for (at, at_least) in [(0, 4), (10, 5), (11, 6), (60, 4)] {
            history.count(behind, at, at_least);
            history.count(current, at, at_least);
        }
        history.probe(23, &[(behind, 4), (current, 6)]);
        history.probe(24, &[(behind, 4), (current, 6)]);
        history.probe(24, &[(behind, 5), (current, 6)]);
        history.probe(50, &[(behind, 4), (current, 6)]).is_ready = false;
        history.probe(61, &[(behind, 4), (current, 4)]);
        history.breaks(&[(Rule::ReadyMeansFresh, 24)]);
        assert!(violations(&history)[0].detail.contains(behind));
    }
}

#[test]
fn only_a_replicas_own_slow_link_stretches_its_lag() {
    for (fault, (pod, until), too_late) in [
        (Fault::Slow(1000), (0, 30), 30),
        (Fault::SlowLink(800), (0, 30), 30),
        (Fault::Partition, (0, 30), 27),
        (Fault::Slow(1000), (1, 30), 24),
        (Fault::Slow(1000), (0, 17), 24),
        (Fault::Nginx, (0, 30), 24),
        (Fault::StallCache("services"), (0, 30), 24),
    ] {
        let mut history = led();
        history.count("services", 10, 1);
        history.fault(fault, pod, 0, until);
        history.probe(too_late - 1, &[("services", 0)]);
        history.probe(too_late, &[("services", 0)]);
        history.breaks(&[(Rule::ReadyMeansFresh, too_late)]);
    }
}

#[test]
fn a_term_of_one_lease_is_no_reason_to_say_that_the_other_is_held() {
    let mut history = led();
    history.probe(15, &[]).leases = Lease::ALL.into();
    history.breaks(&[(Rule::AliveMeansProgress, 15)]);
    history.renew(0, "other", 14).lease = Lease::Policies;
    history.breaks(&[]);
}

#[test]
fn a_process_must_not_outlive_its_term_or_its_grace() {
    let mut history = led();
    history.probe(26, &[]).leases = vec![Lease::Statuses];
    history.probe(29, &[]).leases = vec![Lease::Statuses];
    for (at, stale_for, is_stopping) in
        [(42, 20, false), (43, 21, false), (70, 48, true), (71, 49, true)]
    {
        let probe = history.probe(at, &[]);
        (probe.stale_for, probe.is_stopping) = (seconds(stale_for), is_stopping);
    }
    history.breaks(&[29, 43, 71].map(|at| (Rule::AliveMeansProgress, at)));
    history.fault(Fault::Sigstop, 0, 40, 70);
    history.breaks(&[(Rule::AliveMeansProgress, 29)]);
}

#[test]
fn the_grace_begins_at_the_thaw_only_for_a_lapse_in_a_freeze() {
    let mut history = led();
    history.fault(Fault::Sigstop, 0, 30, 40);
    for (at, stale_for) in [(50, 21), (60, 25), (61, 26)] {
        history.probe(at, &[]).stale_for = seconds(stale_for);
    }
    history.breaks(&[50, 61].map(|at| (Rule::AliveMeansProgress, at)));
}

#[test]
fn a_grace_is_longer_only_by_lists_that_can_have_brought_objects() {
    for (fault, until, longest) in [
        (Fault::StallCache("services"), 110, 29),
        (Fault::Slow(100), 110, 21),
        (Fault::Partition, 90, 25),
        (Fault::Partition, 110, 20),
        (Fault::Refuse, 90, 20),
    ] {
        let mut history = led();
        // Faults that overlap excuse the same time only once.
        (0..2).for_each(|_| history.fault(fault, 0, 85, until));
        history.probe(100, &[]).stale_for = seconds(longest);
        history.breaks(&[]);
        history.probe(100, &[]).stale_for = seconds(longest + 1);
        history.breaks(&[(Rule::AliveMeansProgress, 100)]);
    }
}

#[test]
fn each_exit_needs_a_fault_that_is_recent_long_enough_and_of_the_right_kind() {
    use Fault::*;
    use Status::{Code, Signal};
    for (status, fault, (pod, from, until), is_explained) in [
        (Code(0), Sigterm, (0, 99, 100), true),
        (Code(0), Sigterm, (1, 99, 100), false),
        (Signal(9), Sigkill, (0, 100, 100), true),
        (Signal(9), Sigterm, (0, 70, 100), false),
        (Signal(15), Sigterm, (0, 100, 100), false),
        (Code(1), Revoke(Permission::Write), (0, 80, 100), false),
        (Code(1), Partition, (0, 0, 100), false),
        (Code(1), Revoke(Permission::Read), (0, 81, 99), true),
        (Code(1), Revoke(Permission::Read), (0, 85, 110), false),
        (Code(1), Revoke(Permission::Read), (0, 60, 90), false),
        (Code(3), Slow(300), (0, 0, 100), false),
        (Code(4), SlowLink(300), (0, 0, 100), false),
        (Code(4), SlowLink(1400), (0, 0, 100), true),
        (Code(2), RotateToken, (0, 100, 100), false),
        (Code(3), HoldWatch("servers"), (0, 75, 99), true),
        (Code(3), HoldWatch("servers"), (0, 90, 100), false),
        (Code(3), Nginx, (0, 0, 100), false),
        (Code(3), LoseEvent("services"), (0, 0, 100), false),
        (Code(3), HeavyTenant(Shape::Routes, 2), (0, 0, 100), false),
        (Code(1), DeadWebhook(WebhookFailure::Refuses), (0, 0, 100), false),
        (Code(4), DeadWebhook(WebhookFailure::Hangs), (0, 0, 100), false),
        (Code(3), HoldBothLeases, (0, 0, 100), false),
        (Code(4), DeleteLease(Lease::Statuses), (0, 99, 99), true),
        (Code(4), DeleteLease(Lease::Policies), (0, 99, 99), false),
        (Code(4), DeleteLease(Lease::Statuses), (0, 80, 80), false),
        (Code(4), FreezeEtcd, (0, 95, 110), true),
        (Code(4), Partition, (0, 97, 99), false),
        (Code(4), ForgetAll, (0, 95, 95), false),
    ] {
        let mut history = led();
        history.exit(100, status);
        history.fault(fault, pod, from, until);
        assert_eq!(violations(&history).is_empty(), is_explained, "{status:?} after {fault:?}");
    }
}

#[test]
fn exit_1_needs_both_a_revocation_and_a_write_that_was_refused() {
    for (is_revoked, is_forbidden) in [(true, true), (true, false), (false, true)] {
        let mut history = led();
        history.exit(25, Status::Code(1));
        history.write(0, 14).is_forbidden = is_forbidden;
        if is_revoked {
            history.fault(Fault::Revoke(Permission::Write), 0, 12, 25);
        }
        let is_explained = is_revoked && is_forbidden;
        history.breaks(if is_explained { &[] } else { &[(Rule::ExitsAreExplained, 25)] });
    }
}

#[test]
fn a_standby_has_no_lease_to_lose() {
    let mut history = led();
    history.fault(Fault::Refuse, 0, 20, 30);
    history.exit(26, Status::Code(4));
    history.breaks(&[]);
    history.lease_writes.clear();
    history.breaks(&[(Rule::ExitsAreExplained, 26)]);
}

#[test]
fn exit_4_may_come_late_only_by_the_time_for_which_answers_were_held() {
    for (held_from, is_explained) in [(21, true), (30, false)] {
        let mut history = led();
        history.fault(Fault::DeleteLease(Lease::Statuses), 0, 20, 20);
        history.fault(Fault::DeadWebhook(WebhookFailure::Hangs), 0, held_from, 40);
        history.exit(36, Status::Code(4));
        history.breaks(if is_explained { &[] } else { &[(Rule::ExitsAreExplained, 36)] });
    }
}

#[test]
fn a_calm_must_end_right_and_quiet_in_time() {
    for (right_since, last_write, until, took) in [
        (Some(12), 14, 19, Some(4)),
        (Some(12), 14, 18, None),
        (None, 11, 75, None),
        (Some(12), 72, 75, None),
        (Some(71), 11, 80, Some(61)),
    ] {
        let mut history = led();
        history.renew(0, "first", last_write);
        history.write(0, last_write);
        let (until, right_since) = (seconds(until), right_since.map(seconds));
        history.calms.push(Calm { from: seconds(10), until, right_since, wrongs: Vec::new() });
        assert_eq!(recovery(&history, &history.calms[0]), took.map(seconds));
        history.breaks(if took == Some(4) { &[] } else { &[(Rule::CalmBringsOrder, 70)] });
    }
}

#[test]
fn a_process_may_grow_on_gaining_a_lease_but_not_in_one_role() {
    let mut history = led();
    history.sample(0, &[], [2_000, 10, 3]);
    history.sample(1, &[Lease::Statuses], [4_000, 10, 3]);
    for (at, held) in (2..).zip([
        [9_000, 20, 3],
        [10_000, 22, 5],
        [10_100, 20, 3],
        [9_000, 26, 3],
        [9_000, 20, 8],
    ]) {
        history.sample(at, &Lease::ALL, held);
    }
    history.breaks(&[4, 5, 6].map(|at| (Rule::NothingGrows, at)));
}

#[test]
fn a_heavy_tenant_excuses_one_rise_in_memory_and_nothing_else() {
    let mut history = led();
    history.fault(Fault::HeavyTenant(Shape::Routes, 2), 0, 2, 3);
    history.sample(1, &[], [4_000, 10, 3]);
    history.sample(4, &[], [9_000, 16, 3]);
    history.sample(5, &[], [9_000, 10, 3]);
    history.sample(6, &[], [10_100, 10, 3]);
    history.breaks(&[4, 6].map(|at| (Rule::NothingGrows, at)));
}
