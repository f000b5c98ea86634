//! TLS on the listener.

use std::sync::Arc;

use testbed::{Node, free_port};
use tokio_rustls::rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio_tungstenite::{Connector, connect_async_tls_with_config};

use crate::harness::{programs::*, *};

async fn connect(node: &Node, trusted: &[u8]) -> Option<Peer> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(trusted).unwrap()).unwrap();
    let provider = Arc::new(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider());
    let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let connector = Connector::Rustls(Arc::new(config.with_root_certificates(roots).with_no_client_auth()));
    let url = format!("wss://127.0.0.1:{}/ws/a2a?state=off", node.port);
    let mut peer = Peer::on(connect_async_tls_with_config(url, None, true, Some(connector)).await.ok()?.0);
    peer.call(json!({"type": "auth", "token": TOKEN})).await;
    Some(peer)
}

#[tokio::test]
async fn sockets_and_calls_work_under_tls_and_outlast_a_new_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let [cert, key] = testbed::certificate(folder.path()).unwrap();
    let node =
        Node::spawn(router().args(&format!("dev --demo --tls-cert {cert} --tls-key {key}")), free_port()).unwrap();
    until_printed(&node, "wss://127.0.0.1").await;
    let first = std::fs::read(&cert).unwrap();
    let (mut from, mut to) = (connect(&node, &first).await.unwrap(), connect(&node, &first).await.unwrap());
    from.start("from").await;
    to.start("to").await;
    // More than the kernel holds, for a reader that comes late.
    let texts: Vec<_> = (0..6).map(|number| format!("{number}ñ").repeat(600_000)).collect();
    for text in &texts {
        from.send(direct("from", "to", text)).await;
    }
    for text in &texts {
        assert!(to.next(DIRECT).await["text"] == *text);
    }
    from.call_with_retry(direct("from", "agent-backend", "it came in on the node's own listener")).await;
    let over_tls =
        |args| cli(&node, args).env("A2A_URL", format!("https://127.0.0.1:{}", node.port)).env("SSL_CERT_FILE", &cert);
    assert!(run(over_tls("send agent-backend hola")).await.contains("hola"));

    std::fs::write(&cert, "half written").unwrap();
    until_printed(&node, "the earlier certificate stays").await;
    assert!(connect(&node, &first).await.is_some());
    testbed::certificate(folder.path()).unwrap();
    until_printed(&node, "has a new certificate").await;
    assert!(connect(&node, &first).await.is_none() && connect(&node, &std::fs::read(&cert).unwrap()).await.is_some());
    from.call(direct("from", "to", "still open")).await;
    assert!(
        fail(router().args(&format!("dev --tls-cert {key} --tls-key {key}")).env("A2A_DATA_DIR", "data"))
            .await
            .contains("no certificate")
    );
}
