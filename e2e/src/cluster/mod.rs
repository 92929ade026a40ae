//! A real control plane: one that the harness starts, or one that a kubeconfig names.

mod etcd;
mod existing;
mod local;
mod port;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

pub use self::etcd::Etcd;
use self::local::Local;
pub use self::local::Snapshot;
pub use self::port::Port;
use crate::{
    Admin, AuditEntry, Authority, Crds, Endpoint, EtcdProxy, Gateway, Process, Signal, User,
    background, objects, until,
};

const RBAC: &str = "rbac.authorization.k8s.io";

/// How to start a [`Cluster`]. The default has an audit log, no CRDs and no progress reports.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClusterBuilder {
    flags: Vec<String>,
    features_off: Vec<String>,
    etcd_flags: Vec<String>,
    gateway: Option<Gateway>,
    no_audit: bool,
    usual_collector: bool,
    old_etcd: bool,
    etcd_proxy: bool,
}

impl ClusterBuilder {
    /// Adds an apiserver flag, which wins over the harness's own.
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Has etcd report progress every `interval` (such as `5s`), so that bookmarks advance.
    pub fn progress_notify(mut self, interval: &str) -> Self {
        self.etcd_flags.push(format!("--experimental-watch-progress-notify-interval={interval}"));
        self
    }

    /// Turns a feature gate of the apiserver on.
    pub fn feature(self, gate: &str) -> Self {
        self.flag(format!("--feature-gates={gate}=true"))
    }

    /// Turns a feature gate off, in the versions that have it.
    pub fn without_feature(mut self, gate: &str) -> Self {
        self.features_off.push(gate.into());
        self
    }

    /// Uses etcd 3.4.16, with which the apiserver answers consistent lists from etcd.
    /// Only for the tests of that: it hides the faults of the watch cache.
    pub fn old_etcd(mut self) -> Self {
        self.old_etcd = true;
        self
    }

    /// Puts [`Cluster::etcd_proxy`] between the apiserver and etcd.
    pub fn etcd_proxy(mut self) -> Self {
        self.etcd_proxy = true;
        self
    }

    /// Installs Linkerd's CRDs and those of a Gateway API release, from [`Crds::from_env`].
    pub fn crds(mut self, gateway: Gateway) -> Self {
        self.gateway = Some(gateway);
        self
    }

    /// Keeps no audit log, which would distort a benchmark.
    pub fn without_audit(mut self) -> Self {
        self.no_audit = true;
        self
    }

    /// Keeps no audit log, and leaves Go's garbage collector as a real cluster has it.
    pub fn for_benchmarks(mut self) -> Self {
        self.usual_collector = true;
        self.without_audit()
    }

    /// Starts etcd and the apiserver, and waits until they are ready.
    pub async fn start(self) -> Cluster {
        let crds = self.gateway.map(|gateway| Crds::from_env().all(gateway)).unwrap_or_default();
        let local = Local::prepare(self).await;
        let slot = local::start_up_slot().await;
        local.start_etcd().await;
        local.start_apiserver().await;
        drop(slot);
        let cluster = Cluster {
            endpoint: local.endpoint.clone(),
            admin: local.admin.clone(),
            kubeconfig: local.endpoint.kubeconfig(&local.admin_user()),
            local: Some(Arc::new(local)),
        };
        cluster.install_crds(&crds).await;
        cluster
    }

    /// Starts the cluster on the first call for `cell`, and returns that one ever after.
    ///
    /// ```no_run
    /// # use wakeful_e2e::Cluster;
    /// # use tokio::sync::OnceCell;
    /// async fn with_bookmarks() -> Cluster {
    ///     static CLUSTER: OnceCell<Cluster> = OnceCell::const_new();
    ///     Cluster::builder().progress_notify("500ms").shared_in(&CLUSTER).await
    /// }
    /// ```
    pub async fn shared_in(self, cell: &OnceCell<Cluster>) -> Cluster {
        cell.get_or_init(|| self.start()).await.clone()
    }
}

/// A handle on a control plane. A local one stops when its last handle is dropped.
#[derive(Clone, Debug)]
pub struct Cluster {
    endpoint: Endpoint,
    admin: Admin,
    kubeconfig: PathBuf,
    local: Option<Arc<Local>>,
}

impl Cluster {
    /// Describes a cluster of a test's own, which it may restart, freeze or reconfigure.
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::default()
    }

    /// Starts a default cluster of the test's own.
    pub async fn start() -> Self {
        Self::builder().start().await
    }

    /// The cluster that all tests of this process share, with Linkerd's and Gateway API v1.6's
    /// CRDs. Keep to a namespace and proxies of your own on it.
    ///
    /// If `E2E_KUBECONFIG` is set, this is the cluster of that file's current context.
    pub async fn shared() -> Self {
        static SHARED: OnceCell<Cluster> = OnceCell::const_new();
        let start = async || match std::env::var_os("E2E_KUBECONFIG") {
            Some(kubeconfig) if !kubeconfig.is_empty() => {
                let cluster = Self::existing(kubeconfig.as_ref()).await;
                cluster.install_crds(&Crds::from_env().all(Gateway::V1_6)).await;
                cluster
            }
            _ => Self::builder().crds(Gateway::V1_6).start().await,
        };
        SHARED.get_or_init(start).await.clone()
    }

    /// A running cluster on a loopback address, such as kind's. Whatever needs its processes, its
    /// authority or its audit log panics.
    pub async fn existing(kubeconfig: &Path) -> Self {
        let kubeconfig = std::path::absolute(kubeconfig).expect("a kubeconfig path");
        let path = kubeconfig.clone();
        let connected = background::blocking(move || existing::connect(&path)).await;
        let (endpoint, admin) =
            connected.unwrap_or_else(|error| panic!("{}: {error:#}", kubeconfig.display()));
        Self { endpoint, admin, kubeconfig, local: None }
    }

    /// The apiserver itself, with no proxy in between.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// A client that may do anything, with no proxy in between.
    pub fn admin(&self) -> &Admin {
        &self.admin
    }

    /// The admin's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Creates a namespace whose name starts with `label`, and returns the name.
    pub async fn namespace(&self, label: &str) -> String {
        let name = format!("{label}-{:08x}", fastrand::u32(..));
        self.ensure_namespace(&name).await;
        name
    }

    /// Creates the namespace `name` unless it exists.
    pub async fn ensure_namespace(&self, name: &str) {
        self.ensure(&objects::object("v1", "Namespace", name, json!({}))).await;
    }

    async fn ensure(&self, object: &Value) {
        let path = objects::collection_path(object);
        let reply = self.admin.request("POST", &path, Some(object)).await;
        let reply = reply.unwrap_or_else(|error| panic!("POST {path}: {error:#}"));
        assert!(matches!(reply.status, 201 | 409), "POST {path}: {reply:?}");
    }

    /// A user that may do anything and that nobody else has, so the audit log tells it apart.
    pub async fn user(&self) -> User {
        if let Some(local) = &self.local {
            return local.next_user();
        }
        let user = self.service_account(&self.namespace("user").await, "replica").await;
        self.grant(&user, json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}])).await;
        user
    }

    /// A token for a ServiceAccount, which is created with no permissions unless it exists.
    pub async fn service_account(&self, namespace: &str, name: &str) -> User {
        let metadata = json!({"namespace": namespace, "name": name});
        let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata});
        self.ensure(&account).await;
        let request = json!({"spec": {"expirationSeconds": 24 * 3600}});
        let issued = self.admin.post(&format!("{}/token", objects::path(&account)), &request).await;
        let token = issued["status"]["token"].as_str().expect("a token").into();
        User { name: format!("system:serviceaccount:{namespace}:{name}"), token }
    }

    /// Grants RBAC `rules` to `user` in all namespaces and waits until the first is in force.
    /// Returns the ClusterRole's path: patch or delete that to revoke them.
    pub async fn grant(&self, user: &User, rules: Value) -> String {
        let name = format!("e2e-{:08x}", fastrand::u32(..));
        let (version, metadata) = (format!("{RBAC}/v1"), json!({"name": name}));
        let role = json!({
            "apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": rules,
        });
        let binding = json!({
            "apiVersion": version, "kind": "ClusterRoleBinding", "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": name},
            "subjects": [{"apiGroup": RBAC, "kind": "User", "name": user.name}],
        });
        self.admin.create(&role).await;
        self.admin.create(&binding).await;

        let rule = &rules[0];
        let review = json!({"spec": {"user": user.name, "resourceAttributes": {
            "group": rule["apiGroups"][0], "resource": rule["resources"][0],
            "verb": rule["verbs"][0], "name": rule["resourceNames"][0],
        }}});
        until("the grant to be in force", async || {
            let reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
            self.admin.post(reviews, &review).await["status"]["allowed"] == true
        })
        .await;
        objects::path(&role)
    }

    /// Creates those of `crds` that are missing, and waits until each is served and discoverable.
    pub async fn install_crds(&self, crds: &[Value]) {
        let mut crds = crds.to_vec();
        if !self.is_at_least(31).await {
            crds.iter_mut().for_each(crate::crds::drop_rules_about_ips);
        }
        join_all(crds.iter().map(|crd| self.ensure(crd))).await;
        join_all(crds.iter().map(|crd| self.wait_until_served(crd))).await;
    }

    async fn wait_until_served(&self, crd: &Value) {
        let stored = self.admin.get(&objects::path(crd)).await;
        let spec = &stored["spec"];
        let text = |value: &Value| value.as_str().expect("a valid CRD").to_owned();
        let (group, plural) = (text(&spec["group"]), text(&spec["names"]["plural"]));
        let versions = spec["versions"].as_array().expect("a valid CRD");
        for version in versions.iter().filter(|version| version["served"] == true) {
            let root = format!("/apis/{group}/{}", text(&version["name"]));
            until(&format!("{root}/{plural} to be served"), async || {
                let discovery = self.admin.get_opt(&root).await.unwrap_or_default();
                let mut kinds = discovery["resources"].as_array().into_iter().flatten();
                // Only a list from the watch cache shows that a watch would not get a 429.
                let cached = format!("{root}/{plural}?resourceVersion=0");
                kinds.any(|kind| kind["name"] == *plural)
                    && self.admin.get_opt(&cached).await.is_some()
            })
            .await;
        }
    }

    fn local(&self) -> &Local {
        self.local.as_ref().expect("this test needs a local control plane, not E2E_KUBECONFIG")
    }

    /// The authority behind the serving certificate. The apiserver also trusts its client
    /// certificates. It serves as `localhost`, `kubernetes.default.svc`, `127.0.0.1` and `::1`.
    pub fn authority(&self) -> &Authority {
        &self.local().authority
    }

    /// The audit log past `offset`, but for the admin's reads, and the offset to go on from.
    pub fn audit_from(&self, offset: u64) -> (Vec<AuditEntry>, u64) {
        self.local().audit.read_from(offset)
    }

    /// What `user` has asked for, in order of arrival.
    pub fn audit_of(&self, user: &User) -> Vec<AuditEntry> {
        self.local().audit.of(&user.name)
    }

    /// Lends the apiserver's process and etcd's, to read their [usage](crate::usage).
    pub fn with_servers<T>(&self, read: impl FnOnce(&Process, &Process) -> T) -> T {
        self.local().with_servers(read)
    }

    /// Sends a signal to the apiserver. After SIGTERM it drains for a minute.
    pub fn signal_apiserver(&self, signal: Signal) {
        self.local().signal_apiserver(signal);
    }

    /// Kills the apiserver. Its port stays reserved, and refuses connections.
    pub fn stop_apiserver(&self) {
        self.local().stop_apiserver();
    }

    /// Kills the apiserver if it runs, starts one on the same port, and waits until it is ready.
    pub async fn restart_apiserver(&self) {
        self.local().start_apiserver().await;
    }

    /// Stops etcd with SIGSTOP. The apiserver goes on answering pings and opening watches.
    pub fn freeze_etcd(&self) {
        self.local().signal_etcd(Signal::STOP);
    }

    /// Lets a frozen etcd go on.
    pub fn thaw_etcd(&self) {
        self.local().signal_etcd(Signal::CONT);
    }

    /// The hop between the apiserver and etcd, which can stall a watch cache or lose its events.
    pub fn etcd_proxy(&self) -> &EtcdProxy {
        self.local().etcd_proxy.as_ref().expect("a cluster built with `etcd_proxy()`")
    }

    /// Whether the apiserver is Kubernetes 1.`minor` or later.
    pub async fn is_at_least(&self, minor: u32) -> bool {
        let version = self.admin.get("/version").await;
        let digits = version["minor"].as_str().map(|minor| minor.trim_end_matches('+'));
        digits.and_then(|digits| digits.parse::<u32>().ok()).expect("a minor version") >= minor
    }

    /// A client of its etcd.
    pub fn etcd(&self) -> Etcd {
        self.local().etcd()
    }

    /// Discards etcd's history up to now. The apiserver's watch cache keeps its own, so for a 410
    /// also restart the apiserver, or start it with `--watch-cache=false`.
    pub async fn compact(&self) {
        self.local().compact().await;
    }

    /// Moves etcd's revision on by `count`, as writes to other kinds would.
    pub async fn advance_revision(&self, count: usize) {
        for _ in 0..count {
            self.local().new_revision().await;
        }
    }

    /// Copies the storage as it is now.
    pub async fn snapshot(&self) -> Snapshot {
        self.local().snapshot().await
    }

    /// Rolls storage back to `snapshot`, revisions included, with the apiserver down meanwhile.
    pub async fn restore(&self, snapshot: &Snapshot) {
        self.stop_apiserver();
        self.restore_etcd(snapshot).await;
        self.restart_apiserver().await;
    }

    /// Rolls storage back under a running apiserver, whose caches are then ahead of it.
    pub async fn restore_etcd(&self, snapshot: &Snapshot) {
        self.local().restore_etcd(snapshot).await;
    }
}
