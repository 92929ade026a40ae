//! A plain JSON client for arranging and inspecting a cluster.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http_body_util::{BodyExt, Full};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde_json::Value;

use crate::{Certificate, Endpoint, User, background, objects, pki};

const DEADLINE: Duration = Duration::from_secs(70);
const MOST_RETRIES: u32 = 60;

/// A whole HTTP reply.
#[derive(Clone, Debug)]
pub struct Response {
    /// The status code.
    pub status: u16,
    /// The body.
    pub text: String,
}

impl Response {
    /// The body as JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    /// Whether the status is 2xx.
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }
}

/// A client that addresses objects by URL path (see [`objects::path`]) and panics on a refusal.
#[derive(Clone, Debug)]
pub struct Admin {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    url: String,
    token: Option<String>,
}

impl Admin {
    /// A client that acts as `user`.
    pub fn new(endpoint: &Endpoint, user: &User) -> Self {
        Self::with_credentials(endpoint, Some(user.token.clone()), None)
    }

    pub(crate) fn with_credentials(
        endpoint: &Endpoint,
        token: Option<String>,
        certificate: Option<&Certificate>,
    ) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // Without ALPN this speaks HTTP/1.1, which `--goaway-chance` leaves alone.
        let tls = pki::client_config(&endpoint.ca_pem, certificate);
        let connector = HttpsConnector::from((tcp, tls));
        let client = Client::builder(TokioExecutor::new()).build(connector);
        Self { client, url: endpoint.url(), token }
    }

    /// Sends one request and returns whatever comes back. A `PATCH` is a merge patch.
    pub async fn request(
        &self,
        method: &str,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Response> {
        let media = if method == "PATCH" { "merge-patch+json" } else { "json" };
        let mut request = http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header(CONTENT_TYPE, format!("application/{media}"));
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let body = body.map(Value::to_string).unwrap_or_default();
        send(self.client.clone(), request.body(body.into())?).await
    }

    /// Like [`Self::request`], but waits out a server that is starting, or a CRD that is new.
    async fn patient(&self, method: &str, path: &str, body: Option<&Value>) -> Response {
        let mut retries = 0;
        loop {
            let outcome = self.request(method, path, body).await;
            let again = match &outcome {
                Ok(response) => matches!(response.status, 429 | 503),
                Err(_) => method == "GET",
            };
            if !again || retries == MOST_RETRIES {
                return outcome.unwrap_or_else(|error| panic!("{method} {path}: {error:#}"));
            }
            retries += 1;
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    async fn expect(&self, method: &str, path: &str, body: Option<&Value>) -> Value {
        let response = self.patient(method, path, body).await;
        assert!(response.is_success(), "{method} {path}: {} {}", response.status, response.text);
        response.json()
    }

    /// Reads an object or a list.
    pub async fn get(&self, path: &str) -> Value {
        self.expect("GET", path, None).await
    }

    /// Reads an object that may not exist.
    pub async fn get_opt(&self, path: &str) -> Option<Value> {
        let response = self.patient("GET", path, None).await;
        assert!(matches!(response.status, 200 | 404), "GET {path}: {response:?}");
        response.is_success().then(|| response.json())
    }

    /// Reads the items of a collection.
    pub async fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path).await["items"].take()).unwrap_or_default()
    }

    /// Posts `body` to any path.
    pub async fn post(&self, path: &str, body: &Value) -> Value {
        self.expect("POST", path, Some(body)).await
    }

    /// Creates `object` where its `apiVersion`, `kind` and namespace say, and returns it as stored.
    pub async fn create(&self, object: &Value) -> Value {
        self.post(&objects::collection_path(object), object).await
    }

    /// Replaces an object, or its status if `path` ends in `/status`.
    pub async fn replace(&self, path: &str, object: &Value) -> Value {
        self.expect("PUT", path, Some(object)).await
    }

    /// Merge-patches an object, or its status if `path` ends in `/status`.
    pub async fn patch(&self, path: &str, patch: &Value) -> Value {
        self.expect("PATCH", path, Some(patch)).await
    }

    /// Deletes an object or a collection.
    pub async fn delete(&self, path: &str) {
        self.expect("DELETE", path, None).await;
    }
}

/// Fetches `path` over plain HTTP/1.1, on a connection of its own.
pub async fn http_get(addr: SocketAddr, path: &str) -> Result<Response> {
    let request = http::Request::get(format!("http://{addr}{path}")).body(Full::default())?;
    send(Client::builder(TokioExecutor::new()).build_http(), request).await
}

pub(crate) async fn send<C: Connect + Clone + Send + Sync + 'static>(
    client: Client<C, Full<Bytes>>,
    request: http::Request<Full<Bytes>>,
) -> Result<Response> {
    let exchange = async move {
        let (head, body) = client.request(request).await?.into_parts();
        let text = String::from_utf8_lossy(&body.collect().await?.to_bytes()).into_owned();
        Ok(Response { status: head.status.as_u16(), text })
    };
    background::run(async { tokio::time::timeout(DEADLINE, exchange).await.context("no reply")? })
        .await
}
