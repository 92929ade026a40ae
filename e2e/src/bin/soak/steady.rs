//! One process at its default settings, under steady edits and no fault. Faults end processes
//! before a slow leak can show.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tokio::time::{sleep, timeout};
use wakeful_e2e::usage::Footprint;
use wakeful_e2e::{Admin, Cluster, Gateway, Launch, Process, Sandbox, objects, usage};

use crate::history::{History, Life, Sample};
use crate::limits::{RECOVERY, seconds};
use crate::manifests::{self, KINDS, NAMESPACE};
use crate::{check, client, oracle, report};

/// Every mirror has had its first audit by then, and buffers have their size.
const WARM_UP_MINUTES: usize = 2;
const LOOKS_IN_A_MINUTE: u64 = 12;
/// Slow enough to run beside other work.
const EDIT_PERIOD: Duration = Duration::from_millis(500);
/// How many objects with a name that is never used again exist at a time.
const SHORT_LIVED: usize = 8;

pub(crate) async fn run(seed: u64, minutes: usize, logs: &Path) -> ExitCode {
    let cluster = Cluster::builder().without_audit().crds(Gateway::V1_6).start().await;
    let (admin, mut random) = (cluster.admin(), Rng::with_seed(seed));
    Sandbox::whole(&cluster).await;
    cluster.ensure_namespace(NAMESPACE).await;
    for manifest in manifests::initial(&mut random) {
        admin.create(&manifest).await;
    }
    let process = Launch::wakeful(&["run"]).env("KUBECONFIG", cluster.kubeconfig()).spawn();
    process.ready().await;

    let verdict = async {
        tokio::select! {
            watched = watch(&process, minutes) => watched?,
            never = edit(admin, &mut random) => match never {},
        }
        // A process that had stopped working would not grow either.
        all_comes_right(admin).await
    };
    let verdict = verdict.await;
    std::fs::write(logs.join("wakeful.log"), process.log()).expect("the log can be saved");
    println!("logs        {}", logs.display());
    match verdict {
        Ok(()) => println!("seed {seed}: no growth in {minutes} minutes"),
        Err(ref why) => println!("FAILED      {why}"),
    }
    if verdict.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Holds each minute against the last one of the warm-up.
async fn watch(process: &Process, minutes: usize) -> Result<(), String> {
    let (began, mut history) = (Instant::now(), History::default());
    history.lives.push(Life { pod: 0, started: Duration::ZERO, end: None });
    for minute in 1..=WARM_UP_MINUTES + minutes {
        let ended = || format!("the process ended: {}", process.last_line());
        let footprint = least_in_a_minute(process).await.ok_or_else(ended)?;
        let writes = process.metric("wakeful_writes_total", &["written"]).await.unwrap_or_default();
        let Footprint { memory_kib, descriptors, threads } = footprint;
        println!(
            "minute {minute}: {memory_kib} KiB, {descriptors} descriptors, {threads} threads; \
             {writes} writes and {:.1} CPU s so far",
            usage::cpu_seconds(process),
        );
        if minute >= WARM_UP_MINUTES {
            let at = began.elapsed();
            history.samples.push(Sample { life: 0, at, leases: Vec::new(), footprint });
        }
        if let Some(violation) = check::violations(&history).first() {
            return Err(report::describe(violation, 1));
        }
    }
    println!("footprint   {}", report::growth(&history));
    Ok(())
}

/// What a pass or a request holds for a moment is no leak. `None` if the process has ended.
async fn least_in_a_minute(process: &Process) -> Option<Footprint> {
    let mut least = Footprint::of(process)?;
    for _ in 0..LOOKS_IN_A_MINUTE {
        sleep(seconds(60 / LOOKS_IN_A_MINUTE)).await;
        // As a kubelet and Prometheus would, so that a leak in the admin server shows too.
        process.try_get("/readyz").await.ok()?;
        process.try_get("/metrics").await.ok()?;
        least = least.least(Footprint::of(process)?);
    }
    Some(least)
}

/// Changes lasting objects, and replaces others under new names: whatever is kept for each name
/// grows only with those.
async fn edit(admin: &Admin, random: &mut Rng) -> Infallible {
    let (mut short_lived, mut serial) = (VecDeque::new(), 0_u64);
    loop {
        serial += 1;
        let kind = KINDS[random.usize(..KINDS.len())];
        if serial.is_multiple_of(2) {
            let manifest = kind.manifest(&manifests::any_name(random), random);
            admin.patch(&objects::path(&manifest), &manifest).await;
        } else if short_lived.len() < SHORT_LIVED {
            let manifest = kind.manifest(&format!("once-{serial}"), random);
            short_lived.push_back(objects::path(&admin.create(&manifest).await));
        } else if let Some(oldest) = short_lived.pop_front() {
            admin.delete(&oldest).await;
        }
        sleep(EDIT_PERIOD).await;
    }
}

async fn all_comes_right(admin: &Admin) -> Result<(), String> {
    let mut wrongs = Vec::new();
    let look = async {
        loop {
            wrongs = oracle::wrongs(&client::read_all(admin).await);
            if wrongs.is_empty() {
                return;
            }
            sleep(seconds(1)).await;
        }
    };
    let outcome = timeout(RECOVERY, look).await;
    outcome.map_err(|_| format!("{RECOVERY:?} after the last edit: {}", wrongs.join("; ")))
}
