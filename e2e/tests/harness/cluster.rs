use serde_json::{Value, json};
use wakeful_e2e::tools::KUBECTL;
use wakeful_e2e::{
    Admin, Cluster, HttpProxy, Launch, Neighbour, TcpProxy, eventually, objects, scratch_dir, until,
};

#[tokio::test]
async fn the_audit_log_tells_users_apart_behind_proxies() {
    let cluster = Cluster::shared().await;
    let namespace = cluster.namespace("audit").await;
    let http = HttpProxy::start(cluster.endpoint());
    let tcp = TcpProxy::start(http.endpoint());
    let (writer, reader) = (cluster.user().await, cluster.user().await);
    let route = objects::in_namespace(&namespace, &objects::http_route("books", "web"));

    let file = scratch_dir("manifest").join("route.json");
    std::fs::write(&file, route.to_string()).unwrap();
    Launch::new(KUBECTL.path())
        .env("KUBECONFIG", tcp.endpoint().kubeconfig(&writer))
        .args(["create", "--validate=false", "--filename"])
        .arg(file)
        .output()
        .await;
    Admin::new(cluster.endpoint(), &reader).get(&objects::path(&route)).await;

    let write = eventually("the write to be logged", async || {
        cluster.audit_of(&writer).into_iter().find(|entry| entry.is_work())
    })
    .await;
    assert_eq!((&*write.verb, &*write.resource, write.code), ("create", "httproutes", 201));
    assert_eq!(write.body["metadata"]["name"], json!("books"));
    assert!(cluster.audit_of(&reader).iter().all(|entry| !entry.is_write()));
}

#[tokio::test]
async fn storage_rolls_back_and_compacts() {
    let cluster = Cluster::builder().flag("--watch-cache=false").start().await;
    let admin = cluster.admin();
    let create = async |name| {
        admin.create(&objects::in_namespace("default", &objects::config_map(name, ""))).await
    };
    let revision = |object: &Value| -> u64 {
        object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
    };
    let maps = "/api/v1/namespaces/default/configmaps";

    let kept = create("kept").await;
    let snapshot = cluster.snapshot().await;
    for round in 0..50 {
        admin.patch(&objects::path(&kept), &json!({"data": {"value": round.to_string()}})).await;
    }
    let lost = create("lost").await;
    cluster.restore(&snapshot).await;
    assert_eq!(admin.get(&objects::path(&kept)).await, kept);
    assert_eq!(admin.get_opt(&objects::path(&lost)).await, None);
    assert!(revision(&admin.get(maps).await) < revision(&lost));

    let old = format!("{maps}?resourceVersionMatch=Exact&resourceVersion={}", revision(&kept));
    assert_eq!(admin.request("GET", &old, None).await.unwrap().status, 200);
    cluster.compact().await;
    assert_eq!(admin.request("GET", &old, None).await.unwrap().status, 410);

    cluster.freeze_etcd();
    let probe = admin.request("GET", &format!("{maps}?timeout=1s"), None).await;
    // The handler and the apiserver's timeout filter race to report the same deadline. If the
    // filter comes second but finds the reply unfinished, it hangs up.
    match probe {
        Ok(it) => assert!(it.status == 504 || it.text.contains("deadline exceeded"), "{it:?}"),
        Err(error) => assert!(format!("{error:#}").contains("connection"), "{error:#}"),
    }
    cluster.thaw_etcd();
    assert_eq!(admin.list(maps).await.len(), 1);

    let addresses = [cluster.endpoint().addr, cluster.etcd().addr()];
    drop(cluster);
    assert!(addresses.iter().all(|addr| std::net::TcpStream::connect(addr).is_err()));
}

#[tokio::test]
async fn a_neighbour_crowds_out_other_service_accounts_until_it_stops() {
    let cluster = Cluster::start().await;
    let account = cluster.service_account("default", "bystander").await;
    let bystander = Admin::new(cluster.endpoint(), &account);
    let status = async || bystander.request("GET", "/api?timeout=4s", None).await.unwrap().status;
    assert_eq!(status().await, 200);

    let neighbour = Neighbour::start(&cluster).await;
    assert_eq!(status().await, 429);
    cluster.namespace("admins-are-exempt").await;
    drop(neighbour);
    until("the level to empty", async || status().await == 200).await;
}

#[tokio::test]
#[should_panic = "tests run only on a loopback address"]
async fn an_existing_cluster_must_be_on_loopback() {
    let config = json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": "https://production.invalid:6443"}}],
    });
    let file = scratch_dir("kubeconfig").join("config");
    std::fs::write(&file, config.to_string()).unwrap();
    Cluster::existing(&file).await;
}
