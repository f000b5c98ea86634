//! Skills and their revisions.

use std::{fs, os::unix::fs::PermissionsExt};

use a2a_router::model::archive::pack;
use base64::{Engine, prelude::BASE64_STANDARD};
use sha2::{Digest, Sha256};
use testbed::Node;

use crate::harness::{programs::*, *};

const NONE: Value = Value::Null;

pub fn zip(description: &str, extra: Vec<u8>) -> Vec<u8> {
    let manifest = format!("---\nname: pdf-forms\ndescription: {description}\n---\nFill each field.\n");
    pack([("SKILL.md".to_owned(), manifest.into(), false), ("assets/extra".to_owned(), extra, false)]).unwrap()
}

pub fn upload(zip: &[u8]) -> Value {
    json!({"archiveUploadSource": {"archiveContent": BASE64_STANDARD.encode(zip)}})
}

async fn download(node: &Node, token: &str, path: &str) -> (u16, Vec<u8>) {
    let url = format!("{}/v1/projects/p/locations/l/skills/{path}?alt=media", node.url());
    let response = http().get(url).bearer_auth(token).send().await.unwrap();
    (response.status().as_u16(), response.bytes().await.unwrap().into())
}

#[tokio::test]
async fn revisions_never_change_and_come_back_byte_for_byte_from_any_node() {
    let bed = Bed::start(2, "").await;
    let [writer, reader] = &bed.nodes[..] else { unreachable!() };
    let mut noise = vec![0; (10 << 20) - 20_000];
    rand::fill(&mut noise[..]);
    let (first, second) = (zip("Fills forms", Vec::new()), zip("Signs forms", noise));
    let created =
        registry(writer, TOKEN, "POST skills", json!({"initialRevision": upload(&first)})).await["response"].take();
    assert_has(&created, json!({"skillId": "pdf-forms", "description": "Fills forms", "state": "STATE_ACTIVE"}));

    let revise = "POST skills/pdf-forms/revisions?skillRevisionId=two";
    assert_eq!(try_registry(writer, OTHER, revise, upload(&first)).await.0, 403);
    let revision = registry(writer, TOKEN, revise, upload(&second)).await["response"].take();
    assert_has(
        &revision,
        json!({"sha256Hash": hex::encode(Sha256::digest(&second)), "sizeBytes": second.len().to_string()}),
    );
    assert_eq!(try_registry(writer, TOKEN, revise, upload(&first)).await.0, 409);
    let escaping = pack([("../SKILL.md".to_owned(), Vec::new(), false)]).unwrap();
    assert_eq!(try_registry(writer, TOKEN, "POST skills/pdf-forms/revisions", upload(&escaping)).await.0, 400);
    assert!(download(reader, OTHER, "pdf-forms").await == (200, second));
    let found = registry(reader, OTHER, "GET skills:search?searchString=frontmatter.description:signs", NONE).await;
    assert_eq!(each(&found["skills"], "skillId"), json!(["pdf-forms"]));
    let page = registry(reader, OTHER, "GET skills/pdf-forms/revisions?pageSize=1", NONE).await;
    let rest = format!("GET skills/pdf-forms/revisions?pageToken={}", page["nextPageToken"].as_str().unwrap());
    assert_eq!(
        each(&registry(writer, OTHER, &rest, NONE).await["skillRevisions"], "name"),
        json!([created["defaultRevision"]])
    );

    let back = json!({"defaultRevision": created["defaultRevision"], "targetState": "TARGET_STATE_DISABLED"});
    registry(reader, TOKEN, "PATCH skills/pdf-forms", back).await;
    assert_eq!(
        (download(writer, TOKEN, "pdf-forms").await, download(writer, OTHER, "pdf-forms").await.0),
        ((200, first), 403)
    );

    registry(writer, TOKEN, "DELETE skills/pdf-forms/revisions/two", NONE).await;
    assert_eq!(try_registry(writer, TOKEN, "DELETE skills/pdf-forms", NONE).await.0, 400);
    registry(writer, TOKEN, "DELETE skills/pdf-forms?force=true", NONE).await;
    assert_eq!(download(reader, TOKEN, "pdf-forms").await.0, 404);
    let blobs = bed.db.collection::<bson::Document>("a2a_blobs").count_documents(bson::doc! {}).await.unwrap();
    assert_eq!(blobs, 0);
}

#[tokio::test]
async fn a_folder_is_pushed_once_and_pulled_whole_after_a_restart() {
    let (mut node, place) = (dev("").await, tempfile::tempdir().unwrap());
    let [folder, pulled] = ["notes", "pulled"].map(|name| place.path().join(name));
    fs::create_dir_all(folder.join("scripts")).unwrap();
    for (name, text) in [
        ("SKILL.md", "---\nname: notes\ndescription: Takes notes\n---\n"),
        ("scripts/añadir.sh", "true"),
        (".env", "KEY=1"),
    ] {
        fs::write(folder.join(name), text).unwrap();
    }
    fs::set_permissions(folder.join("scripts/añadir.sh"), fs::Permissions::from_mode(0o755)).unwrap();
    let push = format!("skill push {}", folder.display());
    assert!(run(cli(&node, &push)).await.starts_with("Pushed `notes`"));
    node.restart().unwrap();
    node.ready().await.unwrap();
    assert!(run(cli(&node, &push)).await.contains("unchanged"));
    assert!(run(cli(&node, "skill list")).await.contains("Takes notes"));

    run(cli(&node, &format!("skill pull notes {}", pulled.display()))).await;
    let script = pulled.join("scripts/añadir.sh");
    assert_eq!(
        (fs::read(&script).unwrap(), script.metadata().unwrap().permissions().mode() & 0o100),
        (b"true".to_vec(), 0o100)
    );
    assert!(!pulled.join(".env").exists());
    let mut again = cli(&node, &format!("skill pull notes {}", pulled.display())).spawn().unwrap();
    assert!(!again.exit().await.unwrap().success() && again.log().contains("exists already"));
}
