//! What one lopsided namespace costs the operator, and a route in another.

use std::time::Duration;

use clap::ValueEnum;
use tokio::time::sleep;
use wakeful_e2e::{
    Admission, Cluster, Gateway, Launch, Process, Signal, Webhook,
    tenants::{Shape, Tenants, Witnessed, queue_drained},
    usage, within,
};

use crate::{load::LONGEST_WAIT, table::Table};

/// Longer than the apiserver waits for a webhook, so that writes time out and are made again.
const HANG: Duration = Duration::from_secs(35);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// All of them if none is named.
    shapes: Vec<Shape>,
}

pub(crate) async fn run(args: Args) {
    let shapes = if args.shapes.is_empty() { Shape::value_variants() } else { &args.shapes };
    for &shape in shapes {
        let (full, tenth) = match shape {
            // It leaves the machine idle, so the two sizes can wait together.
            Shape::HangingWebhook => tokio::join!(measure(shape, 100), measure(shape, 10)),
            _ => (measure(shape, 100).await, measure(shape, 10).await),
        };
        let mut table = Table::default();
        for (column, samples) in [("Full size", full), ("A tenth", tenth)] {
            samples.iter().for_each(|(row, sample)| table.record(row, column, *sample));
        }
        let value = shape.to_possible_value().expect("every shape has a name");
        table.print(&value.get_help().expect("every shape is described").to_string());
    }
}

/// One replica leads while the objects are created. Its successor then meets them all at once.
async fn measure(shape: Shape, percent: usize) -> Vec<(String, f64)> {
    let cluster = Cluster::builder().for_benchmarks().crds(Gateway::V1_6).start().await;
    let tenants = Tenants::on(&cluster).await;
    let mut manifests = shape.manifests(percent, &tenants.bystander.namespace);
    let webhook = match shape {
        Shape::HangingWebhook => {
            Some(Webhook::start(&tenants.tenant, "configmaps", Admission::After(HANG)).await)
        }
        _ => None,
    };
    let mut samples = Vec::new();
    for who in ["Leader", "Successor"] {
        let operator = Launch::wakeful(&["run"]).env("KUBECONFIG", cluster.kubeconfig()).spawn();
        operator.ready().await;
        let trouble = async {
            tenants.create_all(manifests.drain(..)).await;
            match webhook {
                Some(_) => sleep(HANG).await,
                None => within(LONGEST_WAIT, "an empty queue", queue_drained(&operator)).await,
            }
        };
        let witnessed = tenants.witness(&operator, trouble).await;
        for (what, sample) in figures(&operator, witnessed) {
            samples.push((format!("{who}: {what}"), sample));
        }
        assert!(!witnessed.was_unready, "{who} did not stay ready under {shape:?}");
        assert!(operator.stop(Signal::TERM).await.status.success());
    }
    samples
}

fn figures(operator: &Process, witnessed: Witnessed) -> [(&str, f64); 3] {
    [
        ("CPU, s", usage::cpu_seconds(operator)),
        ("peak memory, MiB", usage::peak_mib(operator)),
        ("longest wait for a status elsewhere, s", witnessed.longest_wait.as_secs_f64()),
    ]
}
