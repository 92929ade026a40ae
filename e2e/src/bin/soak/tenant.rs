//! Faults that a namespace's owner can cause: heavy objects, and a webhook that is dead.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::time::sleep;
use wakeful_e2e::tenants::Shape;
use wakeful_e2e::{Port, objects};

use crate::fault::WebhookFailure;
use crate::manifests;
use crate::stage::Stage;

pub(crate) const NAMESPACE: &str = "tenant";

/// Each with the percentage of its full size that can be created and deleted within a storm.
pub(crate) const SHAPES: [(Shape, usize); 4] = [
    (Shape::SharedAuthentication, 20),
    (Shape::EgressNetwork, 5),
    (Shape::RateLimits, 1),
    (Shape::Routes, 2),
];

/// Fills the tenant's namespace, and empties it again after `length`.
pub(crate) async fn weigh(stage: &Stage, shape: Shape, percent: usize, length: Duration) {
    let mut all = shape.manifests(percent, manifests::NAMESPACE);
    all.iter_mut().for_each(|object| object["metadata"]["namespace"] = NAMESPACE.into());
    let create = async |object| drop(stage.create(object).await);
    // On a machine that is too slow for all of them, the rest would prolong the storm.
    let in_time = stream::iter(&all).take_until(sleep(length));
    tokio::join!(in_time.for_each_concurrent(2, create), sleep(length));
    for collection in BTreeSet::from_iter(all.iter().map(objects::collection_path)) {
        stage.delete(&collection).await;
    }
}

/// Puts a dead webhook in the way of the replicas' statuses and ConfigMaps in the workload's namespace.
pub(crate) async fn block_writes(stage: &Stage, failure: WebhookFailure, length: Duration) {
    let closed = Port::reserve();
    // The kernel completes connections to it, and nobody reads them.
    let silent = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free loopback port");
    let addr = match failure {
        WebhookFailure::Refuses => closed.addr(),
        WebhookFailure::Hangs => silent.local_addr().expect("a bound socket"),
    };
    let registration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "dead"},
        "webhooks": [{
            "name": "dead.soak.example",
            "clientConfig": {"url": format!("https://{addr}")},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": manifests::NAMESPACE}},
            "matchConditions": [{"name": "replicas", "expression": "request.userInfo.username != 'admin'"}],
            "rules": [{
                "operations": ["*"], "apiGroups": ["*"], "apiVersions": ["*"],
                "resources": ["*/status", "configmaps"], "scope": "Namespaced",
            }],
            "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30,
        }],
    });
    stage.insist("POST", &objects::collection_path(&registration), Some(&registration)).await;
    sleep(length).await;
    stage.insist("DELETE", &objects::path(&registration), None).await;
}
