//! A seeded campaign of overlapping faults against three replicas, judged from outside, and a long
//! look at one process without faults.

mod campaign;
mod canaries;
mod census;
mod check;
mod client;
mod fault;
mod history;
mod inject;
mod limits;
mod manifests;
mod oracle;
mod pod;
mod report;
mod schedule;
mod stage;
mod steady;
mod tenant;
mod workload;

use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use futures_util::FutureExt;
use wakeful_e2e::{Crds, wakeful_binary, workspace_root};

use self::stage::Stage;

/// Runs three replicas through storms of faults, and checks each promise from outside.
#[derive(Debug, Parser)]
#[command(name = "soak")]
struct Args {
    /// Decides the faults and the edits. Random by default.
    #[arg(long)]
    seed: Option<u64>,
    /// How many rounds to run. Each takes a minute, or longer if recovery does.
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    minutes: u16,
    /// Run every round, even after a violation.
    #[arg(long, conflicts_with = "steady")]
    keep_going: bool,
    /// Instead, watch one process under steady edits and no fault, and fail if it grows.
    #[arg(long)]
    steady: bool,
    /// Where to make a directory for the timeline and the replicas' logs [default: target/soak]
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Args { seed, minutes, keep_going, steady, logs } = Args::parse();
    let seed = seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let logs = logs.unwrap_or_else(|| workspace_root().join("target/soak"));
    let logs = logs.join(format!("seed-{seed}-{}", std::process::id()));
    if let Err(error) = std::fs::create_dir_all(&logs).and(std::fs::metadata("/proc/self/fd")) {
        eprintln!("the campaign needs Linux, and the directory {}: {error}", logs.display());
        return ExitCode::from(2);
    }
    println!("seed {seed}: {} with {}", wakeful_binary().display(), Crds::from_env());
    match steady {
        true => steady::run(seed, minutes.into(), &logs).await,
        false => run_campaign(seed, minutes, keep_going, logs).await,
    }
}

async fn run_campaign(seed: u64, minutes: u16, keep_going: bool, logs: PathBuf) -> ExitCode {
    let stage = Stage::start(logs).await;
    // The harness reports by panicking, and then the timeline is needed most.
    let outcome = AssertUnwindSafe(campaign::run(&stage, seed, minutes.into(), keep_going))
        .catch_unwind()
        .await;
    let (is_complete, violations) = (outcome.is_ok(), outcome.unwrap_or_default());
    let has_passed = is_complete && violations.is_empty();
    stage.pods.iter().for_each(|pod| pod.save_log(&stage));
    stage.save_timeline(&violations);
    let history = stage.history.borrow();
    if !has_passed {
        let last_round = history.calms.iter().nth_back(is_complete.into()).map(|calm| calm.until);
        println!("\n{}", stage.timeline(&violations, last_round.unwrap_or_default()));
    }
    println!("{}\nlogs        {}", report::summary(&history), stage.logs.display());
    if has_passed {
        println!("seed {seed}: no violation in {:.1} minutes", stage.now().as_secs_f64() / 60.0);
        return ExitCode::SUCCESS;
    }
    if !is_complete {
        println!("FAILED      the campaign could not go on; its panic is on standard error");
    }
    for (violation, count) in report::distinct(&violations) {
        println!("FAILED      {}", report::describe(violation, count));
    }
    println!("the same faults again: hack/soak --seed {seed} --minutes {minutes}");
    ExitCode::FAILURE
}
