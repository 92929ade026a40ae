//! A replica's place: its account, its way to the apiserver, and the kubelet that runs it.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use wakeful_e2e::usage::Footprint;
use wakeful_e2e::{
    Cluster, Endpoint, HttpProxy, Launch, Process, TcpProxy, User, eventually, objects, scratch_dir,
};

use crate::fault::Permission;
use crate::history::{End, Lease, Life, PODS, Probe, Sample, Status};
use crate::limits::{SETTINGS, seconds};
use crate::oracle::text;
use crate::stage::Stage;

const ACCOUNTS: &str = "linkerd";
const PROBE_PERIOD: Duration = Duration::from_millis(500);
const PROBE_DEADLINE: Duration = seconds(2);
/// A kubelet's backoff, scaled down.
const FIRST_RESTART: Duration = seconds(1);
const SLOWEST_RESTART: Duration = seconds(8);
const STEADY_LIFE: Duration = seconds(30);

#[derive(Debug)]
pub(crate) struct Pod {
    pub(crate) index: usize,
    pub(crate) user: User,
    pub(crate) tcp: TcpProxy,
    /// The last Pod has none, so that one replica meets the apiserver's own HTTP/2.
    http: Option<HttpProxy>,
    is_rerouted: Cell<bool>,
    roles: Vec<(Permission, String)>,
    dir: PathBuf,
    tokens_issued: Cell<u32>,
    /// The latest process, and its place among the history's lives.
    process: RefCell<Option<(Rc<Process>, usize)>>,
}

pub(crate) fn rules(permission: Permission) -> Value {
    let work = json!(["", "policy.linkerd.io", "gateway.networking.k8s.io"]);
    let (groups, verbs) = match permission {
        Permission::Read => (work, json!(["get", "list", "watch"])),
        Permission::Write => (work, json!(["create", "patch", "delete"])),
        Permission::Lease => {
            (json!(["coordination.k8s.io"]), json!(["get", "list", "watch", "create", "update"]))
        }
    };
    json!([{"apiGroups": groups, "resources": ["*"], "verbs": verbs}])
}

impl Pod {
    /// Its replicas also trust `detour`, to which it can then be [rerouted](Self::reroute).
    pub(crate) async fn prepare(cluster: &Cluster, detour: &Endpoint, index: usize) -> Self {
        let user = cluster.service_account(ACCOUNTS, PODS[index]).await;
        let mut roles = Vec::new();
        for permission in [Permission::Read, Permission::Write, Permission::Lease] {
            roles.push((permission, cluster.grant(&user, rules(permission)).await));
        }
        let http = (index + 1 < PODS.len()).then(|| HttpProxy::start(cluster.endpoint()));
        let tcp = TcpProxy::start(http.as_ref().map_or(cluster.endpoint(), HttpProxy::endpoint));
        let dir = scratch_dir(PODS[index]);
        let ca_pem = format!("{}{}", tcp.endpoint().ca_pem, detour.ca_pem);
        let mut kubeconfig = Endpoint { addr: tcp.endpoint().addr, ca_pem }.kubeconfig_json(&user);
        kubeconfig["users"][0]["user"] = json!({"tokenFile": dir.join("token")});
        std::fs::write(dir.join("config"), kubeconfig.to_string()).expect("a scratch file");
        let (is_rerouted, tokens_issued, process) = Default::default();
        Self { index, user, tcp, http, is_rerouted, roles, dir, tokens_issued, process }
    }

    /// The HTTP/2 proxy, if one is in its path now.
    pub(crate) fn http(&self) -> Option<&HttpProxy> {
        self.http.as_ref().filter(|_| !self.is_rerouted.get())
    }

    /// Puts `detour` in the place of the HTTP/2 proxy, or takes it out again.
    pub(crate) fn reroute(&self, detour: Option<&Endpoint>) {
        self.is_rerouted.set(detour.is_some());
        self.tcp.reroute(detour);
    }

    /// The path of the ClusterRole that gives `permission`.
    pub(crate) fn role(&self, permission: Permission) -> &str {
        &self.roles.iter().find(|(it, _)| *it == permission).expect("all are granted").1
    }

    /// Puts a new token in the file, and voids the old one by deleting what it is bound to.
    pub(crate) async fn rotate_token(&self, stage: &Stage) {
        let (name, old) = (PODS[self.index], self.tokens_issued.get());
        self.tokens_issued.set(old + 1);
        let [old, new] = [old, old + 1].map(|serial| {
            let metadata = json!({"namespace": ACCOUNTS, "name": format!("{name}-{serial}")});
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})
        });
        stage.insist("POST", &objects::collection_path(&new), Some(&new)).await;
        let bound = json!({"apiVersion": "v1", "kind": "Secret", "name": new["metadata"]["name"]});
        let request = json!({"spec": {"expirationSeconds": 24 * 3600, "boundObjectRef": bound}});
        let path = format!("/api/v1/namespaces/{ACCOUNTS}/serviceaccounts/{name}/token");
        let issue = async || Some(stage.insist("POST", &path, Some(&request)).await);
        let issued =
            eventually("a token", async || issue().await.filter(|it| it.is_success())).await;
        let staged = self.dir.join("token.new");
        std::fs::write(&staged, text(&issued.json()["status"]["token"])).expect("a scratch file");
        std::fs::rename(staged, self.dir.join("token")).expect("a scratch file");
        stage.insist("DELETE", &objects::path(&old), None).await;
    }

    pub(crate) fn running(&self) -> Option<(Rc<Process>, usize)> {
        self.process.borrow().clone().filter(|(process, _)| process.is_running())
    }

    /// Runs one process after another, and probes each.
    pub(crate) async fn kubelet(&self, stage: &Stage) -> Infallible {
        let mut backoff = FIRST_RESTART;
        loop {
            let (process, started) = (Rc::new(self.launch()), stage.now());
            let life = stage.history.borrow().lives.len();
            stage.history.borrow_mut().lives.push(Life { pod: self.index, started, end: None });
            self.process.replace(Some((process.clone(), life)));
            let exit = loop {
                sleep(PROBE_PERIOD).await;
                if let Some(exit) = process.exit() {
                    break exit;
                }
                if let Ok(Some(probe)) = timeout(PROBE_DEADLINE, probe(stage, &process, life)).await
                {
                    stage.history.borrow_mut().probes.push(probe);
                }
            };
            let signal = Status::Signal(exit.status.signal().unwrap_or_default());
            let (at, status) =
                (stage.at(exit.time), exit.status.code().map_or(signal, Status::Code));
            let end = End { at, status, last_line: process.last_line() };
            stage.history.borrow_mut().lives[life].end = Some(end);
            self.save_log(stage);

            backoff = if at - started > STEADY_LIFE { FIRST_RESTART } else { backoff };
            sleep(backoff).await;
            backoff = (backoff * 2).min(SLOWEST_RESTART);
        }
    }

    fn launch(&self) -> Process {
        let name = PODS[self.index];
        let launch = Launch::wakeful(&["run"]).named(name).env("POD_NAME", name);
        let launch = launch.env("KUBECONFIG", self.dir.join("config"));
        // glibc then returns each freed buffer. Otherwise resident memory would tell the size of the
        // worst storm so far, and not what the process holds.
        let mut launch = launch.env("MALLOC_MMAP_THRESHOLD_", "4096");
        for (setting, value) in SETTINGS {
            launch = launch.env(setting, value.as_secs().to_string());
        }
        if let Some(filter) = std::env::var_os("RUST_LOG") {
            launch = launch.env("RUST_LOG", filter);
        }
        launch.spawn()
    }

    pub(crate) fn save_log(&self, stage: &Stage) {
        if let Some((process, life)) = &*self.process.borrow() {
            let file = stage.logs.join(stage.history.borrow().name(*life) + ".log");
            std::fs::write(file, process.log()).expect("the log can be saved");
        }
    }

    pub(crate) fn sample(&self, stage: &Stage) -> Option<Sample> {
        let ((process, life), history) = (self.running()?, stage.history.borrow());
        let leases = history.probes.iter().rfind(|probe| probe.life == life)?.leases.clone();
        Some(Sample { life, at: stage.now(), leases, footprint: Footprint::of(&process)? })
    }
}

async fn probe(stage: &Stage, process: &Process, life: usize) -> Option<Probe> {
    // A process that dies before it listens has no address to ask for.
    process.stderr().contains("admin server listening").then_some(())?;
    let sent = stage.now();
    let readiness = process.try_get("/readyz").await.ok()?;
    let page = process.try_get("/metrics").await.ok()?.text;
    let sample = |series: &str| {
        let value = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.and_then(|value| value.parse::<f64>().ok()).unwrap_or_else(|| panic!("no {series}"))
    };
    // A time under a second has another unit, and does not count.
    let stale_for = readiness.text.lines().filter_map(|line| {
        line.split_once(": stale for ")?.1.split_once("s: ")?.0.parse::<f64>().ok()
    });
    let holds =
        |it: &Lease| sample(&format!(r#"wakeful_lease_held{{lease="{}"}}"#, it.name())) > 0.0;
    let objects = page.lines().filter_map(|line| {
        let (mirror, size) =
            line.strip_prefix(r#"wakeful_mirror_objects{kind=""#)?.split_once(r#""} "#)?;
        Some((mirror.to_owned(), size.parse::<f64>().ok()? as u64))
    });
    Some(Probe {
        life,
        sent,
        answered: stage.now(),
        is_ready: readiness.is_success(),
        is_stopping: readiness.text.contains("the process is stopping"),
        leases: Lease::ALL.into_iter().filter(holds).collect(),
        objects: objects.collect(),
        stale_for: Duration::from_secs_f64(stale_for.fold(0.0, f64::max)),
    })
}
