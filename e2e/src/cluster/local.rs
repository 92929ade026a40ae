//! The etcd and kube-apiserver processes behind a local cluster.

use std::fs::File;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use super::{ClusterBuilder, Etcd, Port};
use crate::audit::AuditLog;
use crate::background::{self, lock};
use crate::janitor::{scratch_dir, write_file};
use crate::tools::{Finder, Servers};
use crate::{
    Admin, Authority, Endpoint, EtcdProxy, Launch, Process, Signal, User, audit, eventually_within,
    pki,
};

/// The apiserver reads its token file once, so every user that a test may ask for is in it.
const USERS: usize = 2000;
const SERVING_NAMES: [&str; 4] = ["localhost", "kubernetes.default.svc", "127.0.0.1", "::1"];
const START_UP_LIMIT: Duration = Duration::from_secs(240);
const LOG_LINES_SHOWN: usize = 8;

/// A copy of etcd's data.
#[derive(Debug)]
pub struct Snapshot(PathBuf);

#[derive(Debug)]
pub(super) struct Local {
    pub(super) endpoint: Endpoint,
    pub(super) admin: Admin,
    pub(super) authority: Authority,
    pub(super) audit: AuditLog,
    pub(super) etcd_proxy: Option<EtcdProxy>,
    options: ClusterBuilder,
    servers: Servers,
    dir: PathBuf,
    secret: u128,
    users_taken: AtomicUsize,
    apiserver: Mutex<Option<Process>>,
    etcd: Mutex<Option<Process>>,
    etcd_port: Port,
    peer_port: Port,
    _api_port: Port,
}

impl Local {
    /// Finds the programs and writes their files, but starts nothing.
    pub(super) async fn prepare(mut options: ClusterBuilder) -> Self {
        let old_etcd = options.old_etcd;
        let servers = background::blocking(move || {
            let finder = Finder::from_env();
            let mut servers = finder.servers()?;
            if old_etcd {
                servers.etcd = finder.old_etcd()?;
            }
            anyhow::Ok(servers)
        });
        let servers = servers.await.unwrap_or_else(|error| panic!("{error:#}"));
        for gate in &options.features_off {
            // An apiserver refuses to start with a gate that it does not know.
            let help = Launch::new(&servers.apiserver).arg("--help").output().await;
            if help.contains(&format!("{gate}=true|false")) {
                options.flags.push(format!("--feature-gates={gate}=false"));
            }
        }

        let (dir, authority, secret) =
            (scratch_dir("cluster"), Authority::generate(), fastrand::u128(..));
        let (serving, signing) = (authority.issue_server(&SERVING_NAMES), pki::new_key());
        let tokens: String = (0..USERS)
            .map(|index| user(secret, index))
            .map(|User { name, token }| format!("{token},{name},{name},system:masters\n"))
            .collect();
        for (name, contents) in [
            ("ca.crt", authority.cert_pem()),
            ("serving.crt", serving.cert_pem),
            ("serving.key", serving.key_pem),
            ("accounts.key", signing.serialize_pem()),
            ("accounts.pub", signing.public_key_pem()),
            ("tokens.csv", tokens),
            ("audit.yaml", audit::POLICY.into()),
        ] {
            write_file(dir.join(name), contents);
        }

        let (api_port, etcd_port) = (Port::reserve(), Port::reserve());
        let endpoint = Endpoint { addr: api_port.addr(), ca_pem: authority.cert_pem() };
        Self {
            admin: Admin::new(&endpoint, &user(secret, 0)),
            endpoint,
            authority,
            audit: AuditLog::new(dir.join("audit.log")),
            etcd_proxy: options.etcd_proxy.then(|| EtcdProxy::start(etcd_port.addr())),
            options,
            servers,
            dir,
            secret,
            users_taken: AtomicUsize::new(1),
            apiserver: Mutex::default(),
            etcd: Mutex::default(),
            etcd_port,
            peer_port: Port::reserve(),
            _api_port: api_port,
        }
    }

    pub(super) fn admin_user(&self) -> User {
        user(self.secret, 0)
    }

    pub(super) fn next_user(&self) -> User {
        let index = self.users_taken.fetch_add(1, Ordering::Relaxed);
        assert!(index < USERS, "a cluster has only {USERS} users");
        user(self.secret, index)
    }

    fn etcd_addr(&self) -> SocketAddr {
        self.etcd_port.addr()
    }

    fn launch(&self, program: &Path) -> Launch {
        Launch::new(program).current_dir(&self.dir).lines_shown(LOG_LINES_SHOWN)
    }

    pub(super) async fn start_etcd(&self) {
        let (client, peer) = (self.etcd_addr(), self.peer_port.addr());
        let etcd = self
            .launch(&self.servers.etcd)
            .env("GOGC", "400")
            // A lone member has nobody to wait for, and leads after one election timeout.
            .args(["--data-dir=etcd", "--heartbeat-interval=20", "--election-timeout=100"])
            .arg(format!("--listen-client-urls=http://{client}"))
            .arg(format!("--advertise-client-urls=http://{client}"))
            .arg(format!("--listen-peer-urls=http://{peer}"))
            .arg(format!("--initial-advertise-peer-urls=http://{peer}"))
            .arg(format!("--initial-cluster=default=http://{peer}"))
            .args(&self.options.etcd_flags)
            .spawn();
        wait_for_start(&etcd, async || self.revision().await.is_some()).await;
        *lock(&self.etcd) = Some(etcd);
    }

    pub(super) async fn start_apiserver(&self) {
        self.stop_apiserver();
        let audit: &[&str] = match self.options.no_audit {
            true => &[],
            false => &["--audit-policy-file=audit.yaml", "--audit-log-path=audit.log"],
        };
        let collector: &[_] = match self.options.usual_collector {
            true => &[],
            // Collecting garbage less often saves much of the CPU time of a start.
            false => &[("GOGC", "800"), ("GOMEMLIMIT", "3GiB")],
        };
        let etcd = self.etcd_proxy.as_ref().map_or(self.etcd_addr(), EtcdProxy::addr);
        let apiserver = self
            .launch(&self.servers.apiserver)
            .envs(collector)
            .arg(format!("--etcd-servers=http://{etcd}"))
            .arg(format!("--secure-port={}", self.endpoint.addr.port()))
            .args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--tls-cert-file=serving.crt",
                "--tls-private-key-file=serving.key",
                "--client-ca-file=ca.crt",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-account-key-file=accounts.pub",
                "--service-account-signing-key-file=accounts.key",
                "--service-cluster-ip-range=10.96.0.0/16",
                "--disable-admission-plugins=ServiceAccount",
                // The default of 0 would rotate the log at 100 MB.
                "--audit-log-maxsize=100000",
            ])
            .args(audit)
            .args(&self.options.flags)
            .spawn();
        let serves = async |path| {
            self.admin.request("GET", path, None).await.is_ok_and(|reply| reply.is_success())
        };
        let ready = async || serves("/readyz").await && serves("/api/v1/namespaces/default").await;
        wait_for_start(&apiserver, ready).await;
        *lock(&self.apiserver) = Some(apiserver);
    }

    pub(super) fn stop_apiserver(&self) {
        lock(&self.apiserver).take();
    }

    pub(super) fn with_servers<T>(&self, read: impl FnOnce(&Process, &Process) -> T) -> T {
        let (apiserver, etcd) = (lock(&self.apiserver), lock(&self.etcd));
        read(apiserver.as_ref().expect("the apiserver runs"), etcd.as_ref().expect("etcd runs"))
    }

    pub(super) fn signal_apiserver(&self, signal: Signal) {
        lock(&self.apiserver).as_ref().expect("the apiserver runs").signal(signal);
    }

    pub(super) fn signal_etcd(&self, signal: Signal) {
        lock(&self.etcd).as_ref().expect("etcd runs").signal(signal);
    }

    pub(super) fn etcd(&self) -> Etcd {
        Etcd::at(self.etcd_addr())
    }

    async fn revision(&self) -> Option<Value> {
        let mut reply = self.etcd().call("range", json!({"key": "AA=="})).await.ok()?;
        Some(reply["header"]["revision"].take())
    }

    pub(super) async fn new_revision(&self) -> Value {
        let put = self.etcd().call("put", json!({"key": "AA=="})).await;
        put.expect("etcd answers")["header"]["revision"].take()
    }

    pub(super) async fn compact(&self) {
        // etcd refuses to compact twice at one revision, so make a new one.
        let request = json!({"revision": self.new_revision().await, "physical": true});
        self.etcd().call("compaction", request).await.expect("etcd compacts");
    }

    pub(super) async fn snapshot(&self) -> Snapshot {
        let snapshot = Snapshot(scratch_dir("snapshot").join("etcd"));
        // A copy of a frozen member is what a crash would leave, and etcd recovers from that.
        self.signal_etcd(Signal::STOP);
        copy(&self.dir.join("etcd"), &snapshot.0).await;
        self.signal_etcd(Signal::CONT);
        snapshot
    }

    pub(super) async fn restore_etcd(&self, snapshot: &Snapshot) {
        lock(&self.etcd).take();
        let data = self.dir.join("etcd");
        std::fs::remove_dir_all(&data).expect("etcd's data can be removed");
        copy(&snapshot.0, &data).await;
        self.start_etcd().await;
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.stop_apiserver();
        lock(&self.etcd).take();
        // On a tmpfs this is memory. The janitor removes whatever is left.
        let _ = std::fs::remove_dir_all(&self.dir);
    }
}

fn user(secret: u128, index: usize) -> User {
    let name = if index == 0 { "admin".into() } else { format!("user-{index}") };
    User { name, token: format!("{secret:032x}-{index}") }
}

async fn copy(from: &Path, to: &Path) {
    Launch::new("cp").arg("-Rp").arg(from).arg(to).output().await;
}

async fn wait_for_start(server: &Process, ready: impl AsyncFn() -> bool) {
    eventually_within(START_UP_LIMIT, &format!("{} to start", server.name()), async || {
        assert!(server.is_running(), "{} ended while starting", server.name());
        ready().await.then_some(())
    })
    .await;
}

/// Waits for one of the machine's few start-up slots. A starting apiserver keeps a core busy for
/// seconds, and many at once would starve the tests that are already timing something.
pub(super) async fn start_up_slot() -> File {
    let slots = std::thread::available_parallelism().map_or(1, usize::from);
    let owner = rustix::process::getuid().as_raw();
    let try_slot = |slot| {
        let path = std::env::temp_dir().join(format!("wakeful-e2e-{owner}-slot-{slot}.lock"));
        let file = File::options().create(true).append(true).open(path).expect("a lock file");
        file.try_lock().ok().map(|()| file)
    };
    let any_slot = async || (0..slots).find_map(try_slot);
    eventually_within(Duration::from_secs(1200), "a start-up slot", any_slot).await
}
