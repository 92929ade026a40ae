//! etcd's key-value calls, through its JSON gateway.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http_body_util::Full;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde_json::Value;

use crate::admin::send;

/// A way past the apiserver. It keeps its connections, so it is for one life of etcd.
#[derive(Debug)]
pub struct Etcd {
    addr: SocketAddr,
    client: Client<HttpConnector, Full<Bytes>>,
}

impl Etcd {
    pub(super) fn at(addr: SocketAddr) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        Self { addr, client: Client::builder(TokioExecutor::new()).build(tcp) }
    }

    /// Where it serves plain HTTP and gRPC.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// Calls a method such as `range` or `put`. Keys and values are in base64.
    pub async fn call(&self, method: &str, request: Value) -> Result<Value> {
        let post = http::Request::post(format!("http://{}/v3/kv/{method}", self.addr));
        let reply = send(self.client.clone(), post.body(request.to_string().into())?).await?;
        ensure!(reply.is_success(), "etcd refused: {}", reply.text);
        Ok(reply.json())
    }
}
