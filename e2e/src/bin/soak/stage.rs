//! What the parts of a campaign share: the cluster, the clock and the history.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::time::SystemTime;

use futures_util::future::join_all;
use serde_json::Value;
use tokio::time::sleep;
use wakeful_e2e::{AuditEntry, Cluster, Gateway, Nginx, Response, Sandbox, objects, scratch_dir};

use crate::census::Census;
use crate::check::Violation;
use crate::client::{self, found};
use crate::fault::Fault;
use crate::history::{At, Episode, History, Lease, LeaseWrite, PODS, Write};
use crate::limits::SLUGGISH;
use crate::oracle::text;
use crate::pod::Pod;
use crate::{canaries, manifests, report, tenant};

/// Only the replicas' writes. Their proofs are most of the requests, and no rule reads those.
const AUDIT_POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: Request, userGroups: ['system:serviceaccounts'], verbs: [create, update, patch, delete, deletecollection]}
";

#[derive(Debug)]
pub(crate) struct Stage {
    pub(crate) cluster: Cluster,
    /// In nobody's path until a fault puts it there.
    pub(crate) nginx: Nginx,
    pub(crate) pods: Vec<Pod>,
    pub(crate) history: RefCell<History>,
    /// Where each process's log is kept.
    pub(crate) logs: PathBuf,
    pub(crate) began: SystemTime,
    census: RefCell<Census>,
    audit_read: Cell<u64>,
}

impl Stage {
    pub(crate) async fn start(logs: PathBuf) -> Self {
        // With that feature, nobody can see a lost event until the apiserver has, minutes later.
        let builder = Cluster::builder().etcd_proxy().without_feature("ListFromCacheSnapshot");
        let policy = scratch_dir("audit").join("policy.yaml");
        std::fs::write(&policy, AUDIT_POLICY).expect("a scratch file");
        let builder = builder.flag(format!("--audit-policy-file={}", policy.display()));
        // Canaries and a tenant's objects go by the hundred.
        let builder = builder.flag("--delete-collection-workers=8");
        let cluster = builder.crds(Gateway::V1_6).start().await;
        Sandbox::whole(&cluster).await;
        for namespace in [manifests::NAMESPACE, canaries::NAMESPACE, tenant::NAMESPACE] {
            cluster.ensure_namespace(namespace).await;
        }
        let nginx = Nginx::start(cluster.endpoint()).await;
        let prepare = |index| Pod::prepare(&cluster, nginx.endpoint(), index);
        let pods = join_all((0..PODS.len()).map(prepare)).await;
        let (history, census, audit_read) = Default::default();
        Self { cluster, nginx, pods, history, logs, began: SystemTime::now(), census, audit_read }
    }

    pub(crate) fn at(&self, time: SystemTime) -> At {
        time.duration_since(self.began).unwrap_or_default()
    }

    pub(crate) fn now(&self) -> At {
        self.at(SystemTime::now())
    }

    pub(crate) async fn sleep_until(&self, at: At) {
        sleep(at.saturating_sub(self.now())).await;
    }

    /// See [`client::insist`].
    pub(crate) async fn insist(&self, method: &str, path: &str, body: Option<&Value>) -> Response {
        client::insist(self.cluster.admin(), method, path, body).await
    }

    /// Creates an object of a mirrored kind, and counts it. `None` if the kind is not served.
    pub(crate) async fn create(&self, manifest: &Value) -> Option<Value> {
        let sent = self.now();
        let mut reply =
            self.insist("POST", &objects::collection_path(manifest), Some(manifest)).await;
        if reply.status == 409 {
            reply = self.insist("GET", &objects::path(manifest), None).await;
        }
        found(reply).inspect(|stored| self.update_census(|census| census.add(stored, sent)))
    }

    /// Deletes an object or a collection of a mirrored kind, which first stops counting.
    pub(crate) async fn delete(&self, path: &str) {
        self.update_census(|census| census.remove(path));
        self.insist("DELETE", path, None).await;
    }

    pub(crate) fn update_census(&self, update: impl FnOnce(&mut Census)) {
        let mut census = self.census.borrow_mut();
        update(&mut census);
        census.record(&mut self.history.borrow_mut().counts, self.now());
    }

    /// For a request that has just been answered, on the path of `pod` or else on everyone's.
    pub(crate) fn note_if_sluggish(&self, pod: Option<usize>, sent: At) {
        let until = self.now();
        if until.saturating_sub(sent) > SLUGGISH {
            let slow = Episode { fault: Fault::Sluggish, pod, from: sent, until };
            self.history.borrow_mut().episodes.push(slow);
        }
    }

    pub(crate) fn timeline(&self, violations: &[Violation], since: At) -> String {
        let events = report::timeline(&self.history.borrow(), violations, since);
        format!("seconds since {}\n{events}", humantime::format_rfc3339_millis(self.began))
    }

    pub(crate) fn save_timeline(&self, violations: &[Violation]) {
        let timeline = self.timeline(violations, At::ZERO);
        std::fs::write(self.logs.join("timeline"), timeline).expect("the timeline can be saved");
    }

    /// Brings the history up to date with the audit log.
    pub(crate) fn read_audit(&self) {
        let (entries, read) = self.cluster.audit_from(self.audit_read.get());
        self.audit_read.set(read);
        for entry in entries.iter().filter(|entry| entry.is_write()) {
            if let Some(pod) = self.pods.iter().position(|pod| pod.user.name == entry.user) {
                self.note_write(pod, entry);
            }
        }
    }

    fn note_write(&self, pod: usize, entry: &AuditEntry) {
        let (at, body) = (self.at(entry.received), &*entry.body);
        let mut history = self.history.borrow_mut();
        if entry.is_work() {
            let AuditEntry { verb, resource, name, code, .. } = entry;
            let lease = lease_for(entry).or(history.last_lease_of(pod)).unwrap_or(Lease::Policies);
            history.writes.push(Write {
                lease,
                pod,
                at,
                what: format!("{verb} {resource}/{name} ({code})"),
                // The log has no body for a request that was refused unread.
                is_update: matches!(&**verb, "patch" | "update") && body.is_object(),
                is_forbidden: *code == 403,
                basis: text(&body["metadata"]["resourceVersion"]).parse().ok(),
            });
        } else if let Some(lease) =
            Lease::ALL.into_iter().find(|it| body["metadata"]["name"] == it.name())
            && !(400..500).contains(&entry.code)
        {
            history.lease_writes.push(LeaseWrite {
                lease,
                pod,
                at,
                claim: text(&body["spec"]["acquireTime"]).into(),
                is_release: text(&body["spec"]["holderIdentity"]).is_empty(),
                is_confirmed: entry.code < 300,
            });
        }
    }
}

/// The Lease that covers a write. Either may cover an Event, and one that was refused unread has no
/// body to tell by.
fn lease_for(write: &AuditEntry) -> Option<Lease> {
    let (reason, about) = (&write.body["reason"], text(&write.body["involvedObject"]["kind"]));
    let is_about_a_status = reason == "WriteFailed" && !matches!(about, "Server" | "ConfigMap");
    match write.subresource == "status" || is_about_a_status {
        true => Some(Lease::Statuses),
        false if write.resource == "events" && !write.body.is_object() => None,
        false => Some(Lease::Policies),
    }
}
