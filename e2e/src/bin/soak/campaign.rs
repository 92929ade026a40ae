//! Rounds of a storm and a calm, with a check after each.

use std::cell::Cell;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::select_all;
use tokio::time::sleep;
use wakeful_e2e::until;

use crate::check::{self, Violation};
use crate::history::{At, Calm, History};
use crate::limits::{QUIET, RECOVERY, TRANSIT, seconds};
use crate::schedule::{self, STORM, Strike};
use crate::stage::Stage;
use crate::{canaries, client, inject, oracle, report, workload};

const ROUND: Duration = seconds(60);
const LOOK_PERIOD: Duration = seconds(2);

/// Stops after the first round with a violation, unless it is to `keep_going`.
pub(crate) async fn run(
    stage: &Stage,
    seed: u64,
    rounds: usize,
    keep_going: bool,
) -> Vec<Violation> {
    // Not the schedule's own stream, since timing decides how much of this one is used.
    let mut random = Rng::with_seed(!seed);
    workload::populate(stage, &mut random).await;
    for pod in &stage.pods {
        pod.rotate_token(stage).await;
    }
    let rounds = async {
        until("the replicas to be ready", async || unready(stage).is_empty()).await;
        let mut violations = Vec::new();
        for (index, storm) in schedule::storms(seed, rounds).iter().enumerate() {
            round(stage, storm, random.fork()).await;
            let history = stage.history.borrow();
            assert_every_mirror_is_counted(&history);
            let known = std::mem::replace(&mut violations, check::violations(&history)).len();
            println!(
                "round {} of {rounds}: {}",
                index + 1,
                report::progress(&history, &violations)
            );
            if let Some(new) = violations.get(known) {
                println!("  {}", report::describe(new, violations.len() - known));
            }
            stage.save_timeline(&violations);
            if !violations.is_empty() && !keep_going {
                break;
            }
        }
        violations
    };
    let kubelets = select_all(stage.pods.iter().map(|pod| Box::pin(pod.kubelet(stage))));
    tokio::select! {
        violations = rounds => violations,
        (never, ..) = kubelets => match never {},
    }
}

/// A mirror without canaries would pass for fresh, whatever it held.
fn assert_every_mirror_is_counted(history: &History) {
    let mirrored = history.probes.last().map(|probe| Vec::from_iter(probe.objects.keys()));
    assert_eq!(mirrored, Some(history.counts.keys().collect()), "mirrored, and counted");
}

async fn round(stage: &Stage, strikes: &[Strike], mut random: Rng) {
    let (began, storming, running) = (stage.now(), Cell::new(true), Cell::new(true));
    let (mut editor, mut rival) = (random.fork(), random.fork());
    // Edits end on time, so that on a slow machine they do not hold up the faults that are late.
    let clock = async {
        sleep(STORM).await;
        storming.set(false);
    };
    let storm_then_calm = async {
        tokio::join!(
            clock,
            inject::storm(stage, strikes),
            workload::edit(stage, &mut editor, &storming),
            workload::rival(stage, &mut rival, &storming),
            canaries::add(stage, &mut random),
        );
        calm(stage, began + ROUND).await;
        running.set(false);
    };
    tokio::join!(canaries::reset(stage), workload::touch_lost_objects(stage));
    tokio::join!(storm_then_calm, canaries::tick(stage, &running));
    let samples: Vec<_> = stage.pods.iter().filter_map(|pod| pod.sample(stage)).collect();
    stage.history.borrow_mut().samples.extend(samples);
}

/// Watches until `round_ends`, and then until the cluster is at rest or its time is up.
async fn calm(stage: &Stage, round_ends: At) {
    let from = stage.now();
    let mut calm = Calm { from, until: from, right_since: None, wrongs: Vec::new() };
    loop {
        let objects = client::read_all(stage.cluster.admin()).await;
        let wrongs = [oracle::wrongs(&objects), unready(stage)].concat();
        calm.until = stage.now();
        if wrongs.is_empty() {
            calm.right_since.get_or_insert(calm.until);
        } else {
            (calm.right_since, calm.wrongs) = (None, wrongs);
        }
        stage.read_audit();
        let is_at_rest = check::recovery(&stage.history.borrow(), &calm).is_some();
        if calm.until >= if is_at_rest { round_ends } else { from + RECOVERY + QUIET } {
            let routes = objects.iter().filter(|it| it["status"]["parents"].is_array());
            let last_reads: Vec<_> = routes.map(|it| workload::rival_reads(stage, it)).collect();
            let mut history = stage.history.borrow_mut();
            history.rivalry.extend(last_reads);
            return history.calms.push(calm);
        }
        sleep(LOOK_PERIOD).await;
    }
}

fn unready(stage: &Stage) -> Vec<String> {
    let history = stage.history.borrow();
    let recent =
        || history.probes.iter().rev().take_while(|it| it.sent + 2 * TRANSIT > stage.now());
    let is_ready = |life| recent().find(|probe| probe.life == life).is_some_and(|it| it.is_ready);
    let pods = stage.pods.iter().zip(crate::history::PODS);
    pods.filter(|(pod, _)| !pod.running().is_some_and(|(_, life)| is_ready(life)))
        .map(|(_, name)| format!("{name} is not ready"))
        .collect()
}
