//! Carries out a storm.

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::{sleep, timeout};
use wakeful_e2e::{
    Admin, Crds, Fault as Http, Gateway, Request, Signal, eventually, objects, until,
};

use crate::fault::Fault;
use crate::history::{At, Episode};
use crate::limits::{SLUGGISH, TERMINATION, TRANSIT};
use crate::manifests::{LOSSY, LOST, NAMESPACE};
use crate::pod::{Pod, rules};
use crate::schedule::{Strike, Target};
use crate::stage::Stage;
use crate::tenant;

const THIN_LINK_BYTES_PER_SECOND: u32 = 200_000;

/// What a fault needs to itself, or ending one would end another. A strike that finds it taken is
/// left out.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Lever {
    Network(usize),
    Route(usize),
    Process(usize),
    Account(usize),
    ControlPlane,
    Crds,
    Events,
    Webhook,
    Tenant,
}

fn lever(fault: Fault, pod: usize) -> Option<Lever> {
    match fault {
        Fault::Partition | Fault::Refuse | Fault::Slow(_) | Fault::SlowLink(_) => {
            Some(Lever::Network(pod))
        }
        Fault::Nginx => Some(Lever::Route(pod)),
        Fault::Sigstop | Fault::Sigterm => Some(Lever::Process(pod)),
        Fault::RotateToken | Fault::Revoke(_) => Some(Lever::Account(pod)),
        Fault::RestartApiserver | Fault::FreezeEtcd | Fault::Compact => Some(Lever::ControlPlane),
        Fault::RecreateCrd(_) => Some(Lever::Crds),
        Fault::LoseEvent(_) => Some(Lever::Events),
        Fault::DeadWebhook(_) => Some(Lever::Webhook),
        Fault::HeavyTenant(..) => Some(Lever::Tenant),
        _ => None,
    }
}

/// Returns once the last fault has ended.
pub(crate) async fn storm(stage: &Stage, strikes: &[Strike]) {
    let taken = RefCell::new(HashSet::new());
    let strike = async |strike: &Strike| {
        sleep(strike.after).await;
        let (fault, pod) = (strike.fault, aim(stage, strike.target));
        let lever = lever(fault, pod);
        if lever.is_some_and(|lever| !taken.borrow_mut().insert(lever)) {
            return;
        }
        let from = stage.now();
        if inject(stage, &stage.pods[pod], strike).await.is_some() {
            let pod = (!fault.hits_every_replica()).then_some(pod);
            let episode = Episode { fault, pod, from, until: stage.now() };
            stage.history.borrow_mut().episodes.push(episode);
        }
        taken.borrow_mut().retain(|&other| Some(other) != lever);
    };
    join_all(strikes.iter().map(strike)).await;
}

fn aim(stage: &Stage, target: Target) -> usize {
    match target {
        Target::Pod(pod) => pod,
        Target::Leader(lease) => {
            stage.read_audit();
            let writes = &stage.history.borrow().lease_writes;
            writes.iter().rfind(|it| it.lease == lease).map_or(0, |write| write.pod)
        }
    }
}

/// `None` if there was nothing to strike: no process, connection, HTTP/2 proxy or event.
async fn inject(stage: &Stage, pod: &Pod, &Strike { fault, length, .. }: &Strike) -> Option<()> {
    let (cluster, tcp) = (&stage.cluster, &pod.tcp);
    let is_work = |request: &Request| request.is_write() && !request.has("leases");
    match fault {
        Fault::ForgetAll => pod.running().map(|_| tcp.forget_open())?,
        Fault::ForgetOne => {
            let flows = tcp.open_flows();
            // The seed's share in the choice is the length, which has no other use here.
            tcp.forget(flows[(length.as_millis() as usize).checked_rem(flows.len())?]);
        }
        Fault::Partition | Fault::Refuse | Fault::Slow(_) | Fault::SlowLink(_) => {
            match fault {
                Fault::Slow(delay) => tcp.delay(Duration::from_millis(delay)),
                Fault::SlowLink(round_trip) => {
                    tcp.round_trip(Duration::from_millis(round_trip));
                    tcp.throttle(THIN_LINK_BYTES_PER_SECOND);
                }
                Fault::Refuse => tcp.refuse(),
                _ => tcp.blackhole(),
            }
            sleep(length).await;
            tcp.heal();
        }
        Fault::Nginx => go_through_nginx(stage, pod, length).await,
        Fault::HoldWatch(mirror) => {
            let (plural, group) = plural_and_group(mirror);
            let reads =
                move |it: &Request| it.path.ends_with(plural) && it.has(group) && !it.is_write();
            tamper(pod, length, reads, Http::HoldData).await?;
        }
        Fault::HoldWrites => tamper(pod, length, is_work, Http::HoldRequest).await?,
        Fault::HoldLease(lease) => {
            tamper(pod, length, move |it| it.has(lease.name()), Http::HoldRequest).await?
        }
        Fault::HoldBothLeases => {
            tamper(pod, length, |it| it.has("leases"), Http::HoldRequest).await?
        }
        Fault::LoseReplies => tamper(pod, length, is_work, Http::LoseReply).await?,
        Fault::GoAway => pod.http()?.go_away(),
        Fault::Sigstop => {
            let (process, _) = pod.running()?;
            process.signal(Signal::STOP);
            sleep(length).await;
            process.signal(Signal::CONT);
        }
        Fault::Sigterm => {
            let (process, _) = pod.running()?;
            // As a kubelet would. No fault explains this kill, so the checker reports it.
            if timeout(TERMINATION, process.stop(Signal::TERM)).await.is_err() {
                process.stop(Signal::KILL).await;
            }
        }
        Fault::Sigkill => drop(pod.running()?.0.stop(Signal::KILL).await),
        Fault::RotateToken => pod.rotate_token(stage).await,
        Fault::Revoke(permission) => {
            let role = pod.role(permission);
            stage.insist("PATCH", role, Some(&json!({"rules": []}))).await;
            sleep(length).await;
            stage.insist("PATCH", role, Some(&json!({"rules": rules(permission)}))).await;
        }
        Fault::RestartApiserver => {
            // Storage then lacks the history that a resumed watch would need.
            cluster.compact().await;
            cluster.restart_apiserver().await;
        }
        Fault::FreezeEtcd => {
            cluster.freeze_etcd();
            sleep(length).await;
            cluster.thaw_etcd();
        }
        Fault::StallCache(mirror) => {
            let stall = cluster.etcd_proxy().stall(&etcd_prefix(mirror));
            sleep(length).await;
            stall.heal();
        }
        Fault::Compact => cluster.compact().await,
        Fault::LoseEvent(mirror) => lose_event(stage, mirror, length.as_micros() as u64).await?,
        Fault::DeleteLease(lease) => {
            let lease = objects::in_namespace("linkerd", &objects::released_lease(lease.name()));
            stage.insist("DELETE", &objects::path(&lease), None).await;
        }
        Fault::RecreateCrd(name) => recreate_crd(stage, name, length).await,
        Fault::DeadWebhook(failure) => tenant::block_writes(stage, failure, length).await,
        Fault::HeavyTenant(shape, percent) => tenant::weigh(stage, shape, percent, length).await,
        Fault::Sluggish => unreachable!("it is observed, and never scheduled"),
    }
    Some(())
}

async fn tamper(
    pod: &Pod,
    length: Duration,
    matches: impl Fn(&Request) -> bool + Send + Sync + 'static,
    fault: Http,
) -> Option<()> {
    let rule = pod.http()?.always(matches, fault);
    sleep(length).await;
    rule.remove();
    Some(())
}

/// nginx has one thread, and a handshake to make for each request. On a busy machine it can be slow
/// while the apiserver is not, so its pace is watched too.
async fn go_through_nginx(stage: &Stage, pod: &Pod, length: Duration) {
    let (nginx, until) = (stage.nginx.endpoint(), stage.now() + length);
    let detour = async {
        pod.reroute(Some(nginx));
        sleep(length).await;
        pod.reroute(None);
    };
    let watch_pace = async {
        while stage.now() < until {
            let sent = stage.now();
            // Only the time matters: an outage behind nginx is a fault of its own.
            Admin::new(nginx, &pod.user).request("GET", "/version", None).await.ok();
            stage.note_if_sluggish(Some(pod.index), sent);
            sleep(SLUGGISH / 2).await;
        }
    };
    tokio::join!(detour, watch_pace);
}

/// The core group has no name in a path, where the empty segment before the first slash matches it.
fn plural_and_group(mirror: &str) -> (&str, &str) {
    mirror.split_once('.').unwrap_or((mirror, ""))
}

fn etcd_prefix(mirror: &str) -> String {
    match plural_and_group(mirror) {
        ("services", "") => "services/specs".into(),
        (plural, "") => plural.into(),
        (plural, group) => format!("{group}/{plural}"),
    }
}

/// `None` if no event came by, as when the cache is stalled.
async fn lose_event(stage: &Stage, mirror: &str, seed: u64) -> Option<()> {
    let kind = LOSSY.into_iter().find(|kind| kind.mirror == mirror).expect("a lossy kind");
    let (etcd, edit) = (stage.cluster.etcd_proxy(), kind.manifest(LOST, &mut Rng::with_seed(seed)));
    let lost_before = etcd.lost();
    etcd.lose_next(&etcd_prefix(mirror), NAMESPACE, LOST);
    stage.insist("PATCH", &objects::path(&edit), Some(&edit)).await;
    let is_lost = async || etcd.lost() > lost_before;
    timeout(TRANSIT, until("the event to be lost", is_lost)).await.ok();
    etcd.lose_no_more();
    is_lost().await.then_some(())
}

async fn recreate_crd(stage: &Stage, name: &str, absence: Duration) {
    let mut crds = Crds::from_env().all(Gateway::V1_6).into_iter();
    let crd = crds.find(|crd| crd["metadata"]["name"] == name).expect("a known CRD");
    stage.update_census(|census| census.doubt(name, At::MAX));
    let path = objects::path(&crd);
    stage.insist("DELETE", &path, None).await;
    let read = async || stage.insist("GET", &path, None).await;
    until("the CRD to go", async || read().await.status == 404).await;
    sleep(absence).await;
    stage.insist("POST", &objects::collection_path(&crd), Some(&crd)).await;
    let established = async || {
        let conditions = read().await.json()["status"]["conditions"].as_array()?.clone();
        conditions.into_iter().find(|it| it["type"] == "Established" && it["status"] == "True")
    };
    eventually("the CRD to be established", established).await;
    // Objects can be created sooner, but until now discovery has said that there is no such kind.
    stage.update_census(|census| census.doubt(name, stage.now()));
}
