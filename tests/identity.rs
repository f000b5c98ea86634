//! Users and tokens through their commands, issuers' JWTs, and what revoking does to those who are connected.

use std::sync::Arc;

use a2a_router::model::Timestamp;
use a2a_router_client as client;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use axum::{Json, Router, routing};
use futures_util::StreamExt;
use jsonwebtoken::{Algorithm, EncodingKey, Header, jwk::Jwk};
use parking_lot::Mutex;
use testbed::{Launch, Node, free_port};

use crate::{
    a2a::{events, message, rpc_request},
    harness::{programs::*, *},
    outbound::serve,
};

async fn sign_in(node: &Node, token: &str) -> Value {
    Peer::connect(node, None, false).await.ask(json!({"type": "auth", "token": token})).await
}

#[tokio::test]
async fn users_and_tokens_are_made_listed_and_ended_on_both_stores() {
    let mongo = [("MONGODB_URI", shared_mongo().await.uri()), ("MONGODB_DB", unique_name())];
    let check = async |store: &[(&str, String)]| {
        let launch = store.iter().fold(router(), |launch, (name, value)| launch.env(name, value));
        let node = Node::start(launch.clone().args("serve"), free_port()).await.unwrap();
        let admin = |args: &str| -> Launch {
            launch.clone().args(args).env("A2A_DATA_DIR", node.folder().join("data").display())
        };
        let make = async |args: &str| lines(&run(admin(&format!("{args} --json"))).await).remove(0);
        let text = |made: &Value, field: &str| made[field].as_str().unwrap().to_owned();
        let first = make("user add ana --admin --groups ops,ci").await;
        let [second, lapsing] =
            [make("token create ana --name laptop").await, make("token create ana --expires 30d").await];
        let listed = run(admin("token list --json")).await;
        assert!(
            lines(&listed).len() == 3 && listed.contains("laptop") && !listed.contains(&text(&first, "token")),
            "{listed}"
        );
        assert_has(
            &lines(&run(admin("user list --json")).await)[0],
            json!({"id": "ana", "admin": true, "groups": ["ops", "ci"], "tokens": 3}),
        );
        let hash = a2a_router::model::user::token_hash(&text(&first, "token"));
        assert_eq!(sign_in(&node, &hash).await["code"], "unauthorized");

        let mut peers = Vec::new();
        for made in [&first, &second, &lapsing] {
            peers.push(Peer::connect(&node, Some(&text(made, "token")), false).await);
        }
        run(admin(&format!("token revoke {}", text(&second, "id")))).await;
        run(admin(&format!("token expire {} 1s", text(&lapsing, "id")))).await;
        assert!(
            fail(admin(&format!("token expire {} 1h", text(&second, "id")))).await.contains("cannot be brought back")
        );
        assert_eq!([peers[1].closed().await, peers[2].closed().await], [Some(4004); 2]);
        assert_eq!(sign_in(&node, &text(&second, "token")).await["code"], "unauthorized");
        peers[0].start("still-here").await;
        run(admin("user revoke ana")).await;
        assert_eq!(peers[0].closed().await, Some(4004));
        run(admin("user restore ana")).await;
        run(admin("user set ana --admin false")).await;
        assert_has(&sign_in(&node, &text(&first, "token")).await, json!({"userId": "ana", "admin": false}));
    };
    tokio::join!(check(&[]), check(&mongo));
}

#[tokio::test]
async fn revoking_a_plain_token_ends_its_streams_and_calls_and_leaves_other_users_alone() {
    let bed = Bed::start(2, "").await;
    let mut worker = bed.agent(0, "w").await;
    let stream = events(rpc_request(&bed.nodes[1], "w", OTHER, "SendStreamingMessage", message("one"))).await;
    let blocking = tokio::spawn(fetch(rpc_request(&bed.nodes[1], "w", OTHER, "SendMessage", message("two"))));
    let given = [worker.next(START).await, worker.next(START).await];
    let listed = lines(&run(bed.admin("token list other --json")).await).remove(0);
    assert_eq!(listed["stored"], "plain");
    run(bed.admin(&format!("token revoke {}", listed["id"].as_str().unwrap()))).await;
    let last = tokio::time::timeout(PATIENCE / 2, stream.collect::<Vec<_>>()).await.unwrap().pop().unwrap();
    assert_eq!(
        (&last["statusUpdate"]["status"]["state"], blocking.await.unwrap().0),
        (&json!("TASK_STATE_WORKING"), 401)
    );
    worker.call(about(FINISH, &given[0], json!({}))).await;
    bed.audited(json!({"action": "signout", "user": "other"})).await;
}

#[tokio::test]
async fn bad_tokens_wait_for_their_refusal_while_a_good_one_gets_in() {
    let node = dev("").await;
    for number in 0..11 {
        assert!(client::open(&node.url(), Some(&format!("guess-{number}")), false).await.is_err());
    }
    let mut guesser = Peer::connect(&node, None, false).await;
    let (began, asked) = (std::time::Instant::now(), guesser.request(json!({"type": "auth", "token": "guess"})).await);
    tokio::select! {
        biased;
        answer = guesser.answer(asked) => panic!("the refusal came first: {answer}"),
        answer = sign_in(&node, TOKEN) => assert_eq!(answer["type"], "ack"),
    }
    assert!(guesser.answer(asked).await["code"] == "unauthorized" && began.elapsed().as_secs() >= 3);
}

struct Key(EncodingKey, Header);

impl Key {
    fn generate(id: &str) -> Self {
        let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap().to_pkcs8v1().unwrap();
        Self(
            EncodingKey::from_ec_der(pair.as_ref()),
            Header { kid: Some(id.to_owned()), ..Header::new(Algorithm::ES256) },
        )
    }

    /// As Kubernetes has.
    fn rsa(id: &str) -> Self {
        let make = "openssl genrsa 2048 | openssl rsa -traditional -outform DER";
        let der = std::process::Command::new("sh").args(["-c", make]).output().unwrap().stdout;
        Self(EncodingKey::from_rsa_der(&der), Header { kid: Some(id.to_owned()), ..Header::new(Algorithm::RS256) })
    }

    fn public(&self) -> Value {
        with(json!(Jwk::from_encoding_key(&self.0, self.1.alg).unwrap()), json!({"kid": self.1.kid}))
    }
}

#[tokio::test]
async fn an_issuers_jwts_are_checked_and_never_pose_as_a_local_user() {
    let (first, second) = (Key::rsa("one"), Key::generate("two"));
    let published = Arc::new(Mutex::new(vec![
        json!({"kty": "new"}),
        json!({"kty": "oct", "kid": "shared", "k": "c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0LXNlY3JldA"}),
        first.public(),
    ]));
    let keys = published.clone();
    let discovery = async |headers: axum::http::HeaderMap| {
        let base = format!("http://{}", headers["host"].to_str().unwrap());
        Json(json!({"issuer": base, "jwks_uri": format!("{base}/keys")}))
    };
    let routes = Router::new().route("/.well-known/openid-configuration", routing::get(discovery));
    let routes = routes.route("/keys", routing::get(move || std::future::ready(Json(json!({"keys": *keys.lock()})))));
    let issuer = format!("http://127.0.0.1:{}", serve("127.0.0.1", routes).await);
    let launch = router()
        .args("serve")
        .env("A2A_ISSUERS", format!("[{{name: corp, url: '{issuer}', audience: router, adminGroup: root}}]"));
    let bed = Bed::on(&shared_mongo().await.uri(), testbed::Redis::start(None).await.unwrap(), 1, launch).await;
    let (node, now) = (&bed.nodes[0], || Timestamp::now().0 / 1000);
    let jwt = |key: &Key, more: Value| {
        let claims = json!({"iss": issuer, "sub": "admin", "aud": ["router"], "exp": now() + 600, "groups": ["ops"]});
        jsonwebtoken::encode(&key.1, &with(claims, more), &key.0).unwrap()
    };

    assert_has(&sign_in(node, &jwt(&first, json!({}))).await, json!({"userId": "oidc:corp:admin", "admin": false}));
    assert_eq!(sign_in(node, &jwt(&first, json!({"groups": "root"}))).await["admin"], true);
    let shared = Key(
        EncodingKey::from_secret(b"secret-secret-secret-secret-secret").unwrap(),
        Header { kid: Some("shared".to_owned()), ..Header::default() },
    );
    let faulty = [
        (jwt(&first, json!({"aud": "another"})), "another audience"),
        (jwt(&first, json!({"aud": null})), "no `aud`"),
        (jwt(&first, json!({"exp": now() - 60})), "expired"),
        (jwt(&first, json!({"exp": null})), "no `exp`"),
        (jwt(&first, json!({"nbf": now() + 60})), "not valid yet"),
        (jwt(&first, json!({"iss": "https://elsewhere.example"})), "active user"),
        (jwt(&Key::rsa("one"), json!({})), "signature"),
        (jwt(&shared, json!({})), "no such key"),
        (jwt(&second, json!({})), "no such key"),
    ];
    for (token, cause) in faulty {
        let answer = sign_in(node, &token).await;
        assert!(
            answer["code"] == "unauthorized" && answer["message"].as_str().unwrap().contains(cause),
            "{cause}: {answer}"
        );
    }
    published.lock().push(second.public());
    eventually("the new key works", async || sign_in(node, &jwt(&second, json!({}))).await["type"] == "ack").await;

    bed.db
        .collection("usuarios")
        .insert_one(bson::doc! {"userId": "oidc:corp:posing", "token": "posing"})
        .await
        .unwrap();
    assert_eq!(sign_in(node, "posing").await["code"], "unauthorized");
    bed.set_rules("policy", r#"forbid (principal in Group::"oidc:corp:ops", action == Action::"call", resource);"#)
        .await;
    let connect = async |more| Peer::connect(node, Some(&jwt(&second, more)), false).await;
    let brief = || json!({"exp": now() + 5});
    let (mut lapsing, mut renewed, mut revoked) =
        (connect(brief()).await, connect(brief()).await, connect(json!({"sub": "bob"})).await);
    renewed.call(json!({"type": "auth", "token": jwt(&second, json!({}))})).await;
    run(bed.admin("user revoke oidc:corp:bob")).await;
    assert_eq!(tokio::join!(lapsing.closed(), revoked.closed()), (Some(4004), Some(4004)));
    renewed.refused(task("decision-agent", "advise me"), "forbidden").await;
}
