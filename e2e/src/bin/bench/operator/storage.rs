//! Puts routes straight into etcd. Through the apiserver, each reset would take as long as the run
//! that it prepares.

use std::cell::RefCell;
use std::collections::HashMap;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use wakeful_e2e::{Etcd, Sandbox, eventually_within, objects};

use super::{name_of, route_kind};
use crate::load::{self, LONGEST_WAIT};

/// The apiserver keeps a watch cache for each.
const SERVED_VERSIONS: [&str; 2] = ["v1", "v1beta1"];

pub(super) struct Storage {
    sandbox: Sandbox,
    etcd: Etcd,
    /// A route as the apiserver stored it, with its defaults and `managedFields`.
    template: Value,
}

impl Storage {
    /// Creates `route` through the apiserver, as the model for all others.
    pub(super) async fn like(sandbox: &Sandbox, route: &Value) -> Self {
        sandbox.create(route).await;
        let etcd = sandbox.cluster.etcd();
        let storage = Self { sandbox: sandbox.clone(), etcd, template: Value::Null };
        let found = storage.etcd.call("range", json!({"key": storage.key(route)})).await;
        let found = found.expect("etcd answers");
        let stored = found["kvs"][0]["value"].as_str().expect("the route is in etcd");
        let stored = BASE64_STANDARD.decode(stored).expect("etcd's values are base64");
        Self { template: serde_json::from_slice(&stored).expect("it is stored as JSON"), ..storage }
    }

    /// Stores `routes`, and waits until the apiserver has them. Returns the version of each name.
    pub(super) async fn put_all(
        &self,
        routes: impl Iterator<Item = Value>,
    ) -> HashMap<String, String> {
        let versions = RefCell::new(Vec::new());
        let put = async |(index, route)| {
            let revision = self.put(index, &route).await;
            versions.borrow_mut().push((revision, name_of(&route).to_owned()));
        };
        load::for_each(routes.enumerate(), put).await;
        let versions = versions.into_inner();
        let (revision, name) = versions.iter().max().expect("there are routes");
        for version in SERVED_VERSIONS {
            self.await_cache(version, name, *revision).await;
        }
        versions.into_iter().map(|(revision, name)| (name, revision.to_string())).collect()
    }

    /// Takes the name and the parent of `route`, and returns the revision that it gets.
    async fn put(&self, index: usize, route: &Value) -> u64 {
        let mut stored = self.template.clone();
        stored["metadata"]["name"] = name_of(route).into();
        stored["metadata"]["uid"] = format!("00000000-0000-4000-8000-{index:012}").into();
        stored["spec"]["parentRefs"] = route["spec"]["parentRefs"].clone();
        let value = BASE64_STANDARD.encode(stored.to_string());
        let reply = self.etcd.call("put", json!({"key": self.key(route), "value": value})).await;
        let reply = reply.expect("etcd stores a route");
        let revision = reply["header"]["revision"].as_str().and_then(|it| it.parse().ok());
        revision.expect("a revision")
    }

    async fn await_cache(&self, version: &str, name: &str, revision: u64) {
        let api_version = format!("{}/{version}", route_kind().group());
        let route = objects::object(&api_version, "HTTPRoute", name, Value::Null);
        let cached = format!("{}?resourceVersion=0", self.sandbox.path(&route));
        eventually_within(LONGEST_WAIT, "the watch cache to catch up", async || {
            let reply = self.sandbox.admin().request("GET", &cached, None).await.ok()?.json();
            (reply["metadata"]["resourceVersion"].as_str()?.parse() == Ok(revision)).then_some(())
        })
        .await;
    }

    fn key(&self, route: &Value) -> String {
        let (kind, namespace, name) = (route_kind(), &self.sandbox.namespace, name_of(route));
        let key = format!("/registry/{}/{}/{namespace}/{name}", kind.group(), kind.plural());
        BASE64_STANDARD.encode(key)
    }
}
