//! A local control plane, fault proxies and process handles for black-box tests.
//!
//! This crate is the outside witness, so it shares no code with the client under test. Its
//! functions panic with a message rather than return errors: they run inside tests.
//!
//! ```no_run
//! use wakeful_e2e::{Sandbox, objects};
//!
//! # async fn test() {
//! let sandbox = Sandbox::shared().await;
//! let replica = sandbox.replica("a", &[]).await;
//! replica.ready().await;
//!
//! replica.link.tcp.forget_open();
//! let route = sandbox.create(&objects::http_route("books", "missing")).await;
//! sandbox.wait_for_reason(&route, "NoMatchingParent").await;
//! # }
//! ```

mod admin;
mod audit;
mod background;
mod bottleneck;
mod built;
mod chart;
mod cluster;
mod crds;
mod endpoint;
mod etcd_proxy;
mod h2_stream;
mod http_proxy;
mod janitor;
mod kubectl_proxy;
mod neighbour;
mod nginx;
pub mod objects;
mod pki;
mod process;
mod sandbox;
mod tcp_proxy;
pub mod tenants;
pub mod tools;
mod turnstile;
pub mod usage;
mod wait;
mod webhook;

pub use admin::{Admin, Response, http_get};
pub use audit::AuditEntry;
pub use built::{
    drop_package_variables, example_binary, is_release_build, wakeful_binary, workspace_root,
};
pub use chart::{Release, chart_dir, helm, pod_environment};
pub use cluster::{Cluster, ClusterBuilder, Etcd, Port, Snapshot};
pub use crds::{Crds, Gateway};
pub use endpoint::{Endpoint, User};
pub use etcd_proxy::{EtcdProxy, Stall};
pub use http_proxy::{Canned, Ending, Fault, HttpProxy, Request, Rule};
pub use janitor::scratch_dir;
pub use kubectl_proxy::KubectlProxy;
pub use neighbour::Neighbour;
pub use nginx::{Nginx, NginxOptions};
pub use pki::{Authority, Certificate};
pub use process::{Exit, Launch, Process, Signal};
pub use sandbox::{COMPILE_LEASE_NAME, LEASE_NAME, Link, Replica, Sandbox};
pub use tcp_proxy::TcpProxy;
pub use wait::{PATIENCE, consistently, eventually, eventually_within, until, within};
pub use webhook::{Admission, Webhook};

/// Compiles the examples in the watch library's manual.
#[cfg(doctest)]
#[doc = include_str!("../../docs/watch.md")]
struct WatchManual;
