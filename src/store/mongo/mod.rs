//! The store on MongoDB. A standalone server is enough: nothing here needs transactions or change streams.

mod batch;
mod files;
mod mail;
mod profiles;
mod records;
mod schema;
mod tasks;
mod upgrade;
mod users;

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::{Context, anyhow};
use async_trait::async_trait;
use bson::{Bson, Document, RawDocumentBuf, doc};
use futures_util::TryStreamExt;
use mongodb::{
    Client, Collection, Database,
    error::ErrorKind,
    options::{
        Acknowledgment, ClientOptions, DatabaseOptions, ReadConcern, ReadPreference, ReturnDocument, Tls, WriteConcern,
    },
};
use serde::{Deserialize, de::DeserializeOwned};

use super::{Heartbeat, Store, away};
use crate::model::{Result, Timestamp};

const SELECTION_TIMEOUT: Duration = Duration::from_secs(3);
const CALL_TIMEOUT: Duration = Duration::from_secs(8);
/// How long the record of a node's last heartbeat is kept.
const BEAT_LIFE: Duration = Duration::from_hours(1);

#[derive(Debug, Clone)]
pub struct MongoSettings {
    pub uri: String,
    pub database: String,
    pub users: String,
    pub agents: String,
}

#[derive(Clone)]
struct Collections {
    database: Database,
    standalone: bool,
    /// The write concern, for the commands that we make ourselves.
    concern: RawDocumentBuf,
    users: Collection<Document>,
    agents: Collection<Document>,
    meta: Collection<Document>,
    nodes: Collection<Document>,
    mail: Collection<Document>,
    tasks: Collection<Document>,
    events: Collection<Document>,
    segments: Collection<Document>,
    contexts: Collection<Document>,
    records: Collection<Document>,
    blobs: Collection<Document>,
}

pub struct MongoStore {
    db: std::sync::Arc<Collections>,
    healthy: AtomicBool,
}

impl MongoStore {
    /// Its errors never quote the URI, which may hold a password.
    pub async fn open(settings: &MongoSettings) -> anyhow::Result<Self> {
        let mut options = ClientOptions::parse(&settings.uri).await.map_err(|error| match *error.kind {
            ErrorKind::DnsResolve { .. } => anyhow!("the host in MONGODB_URI cannot be resolved"),
            _ => anyhow!("MONGODB_URI is not a URI like mongodb://user:password@host:27017/?option=value"),
        })?;
        options.app_name.get_or_insert_with(|| "a2a-router".to_owned());
        options.server_selection_timeout.get_or_insert(SELECTION_TIMEOUT);
        options.connect_timeout.get_or_insert(SELECTION_TIMEOUT);
        options.heartbeat_freq.get_or_insert(Duration::from_secs(2));
        options.max_pool_size.get_or_insert(16);
        // The guarantees rest on these and on the write concern, so the URI cannot weaken them.
        options.read_concern = Some(ReadConcern::majority());
        options.selection_criteria = Some(ReadPreference::Primary.into());
        if let Some(Tls::Enabled(tls)) = &mut options.tls {
            tls.ca_file_path = tls.ca_file_path.take().or_else(|| openssl_probe::probe().cert_file);
        }
        let hosts = options.hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
        let opened = async {
            let client = Client::with_options(options)?;
            let hello = client.database(&settings.database).run_command(doc! {"hello": 1}).await?;
            let standalone = !hello.contains_key("setName") && hello.get_str("msg").ok() != Some("isdbgrid");
            // Asked for a majority, a server leaves the wait for its journal to replication. A standalone has none,
            // and so would answer at once.
            let copies = if standalone { Acknowledgment::Nodes(1) } else { Acknowledgment::Majority };
            let journaled = WriteConcern::builder().w(copies).journal(true).build();
            let concern = bson::serialize_to_raw_document_buf(&journaled)?;
            let options = DatabaseOptions::builder().write_concern(journaled).build();
            let database = client.database_with_options(&settings.database, options);
            let db = Collections {
                standalone,
                concern,
                users: database.collection(&settings.users),
                agents: database.collection(&settings.agents),
                meta: database.collection("a2a_meta"),
                nodes: database.collection("a2a_nodes"),
                mail: database.collection("a2a_mail"),
                tasks: database.collection("a2a_tasks"),
                events: database.collection("a2a_task_events"),
                segments: database.collection("a2a_task_segments"),
                contexts: database.collection("a2a_contexts"),
                records: database.collection("a2a_records"),
                blobs: database.collection("a2a_blobs"),
                database,
            };
            schema::prepare(&db).await?;
            anyhow::Ok(Self { db: db.into(), healthy: AtomicBool::new(true) })
        };
        let plainly = |error: anyhow::Error| error.downcast_ref().map(describe).map_or(error, anyhow::Error::msg);
        opened.await.map_err(plainly).with_context(|| format!("cannot use MongoDB at {hosts}"))
    }

    /// Runs a call, or refuses at once while MongoDB is known to be away. The node's heartbeat finds out when it is back.
    async fn run<T, F>(&self, call: impl FnOnce(std::sync::Arc<Collections>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = mongodb::error::Result<T>> + Send + 'static,
    {
        if self.is_healthy() { self.attempt(call(self.db.clone())).await } else { Err(away()) }
    }

    async fn attempt<T: Send + 'static>(
        &self,
        call: impl Future<Output = mongodb::error::Result<T>> + Send + 'static,
    ) -> Result<T> {
        let began = std::time::Instant::now();
        // The driver's futures must not be dropped half-way, so the time-out only stops the waiting.
        let (result, answered) = match tokio::time::timeout(CALL_TIMEOUT, tokio::spawn(call)).await {
            Ok(Ok(Ok(value))) => (Ok(value), true),
            Ok(Ok(Err(error))) => (Err(describe(&error)), !matches!(*error.kind, ErrorKind::ServerSelection { .. })),
            _ => (Err("it did not answer in time".to_owned()), false),
        };
        crate::telemetry::METRICS.store_seconds.observe(began.elapsed().as_secs_f64());
        let was_healthy = self.healthy.swap(answered, Ordering::Relaxed);
        match &result {
            Err(cause) if was_healthy => tracing::warn!("a MongoDB call failed: {cause}"),
            Ok(_) if !was_healthy => tracing::info!("MongoDB is back"),
            _ => {}
        }
        result.map_err(|_| away())
    }
}

/// One line, without the driver's dump of the topology or of a document.
fn describe(error: &mongodb::error::Error) -> String {
    match &*error.kind {
        ErrorKind::ServerSelection { message, .. } => match message.split_once("Error: Kind: ") {
            Some((_, cause)) => cause.split(", labels:").next().unwrap_or_default().to_owned(),
            None => "no primary answers".to_owned(),
        },
        kind => kind.to_string(),
    }
}

#[async_trait]
impl Store for MongoStore {
    fn is_healthy(&self) -> bool {
        self.healthy.load(Ordering::Relaxed)
    }

    async fn take_numbers(&self, count: u64) -> Result<u64> {
        self.run(|db| async move {
            let update = db.meta.find_one_and_update(doc! {"_id": "counter"}, doc! {"$inc": {"taken": count as i64}});
            let before = update.upsert(true).await?;
            Ok(before.and_then(|counter| counter.get_i64("taken").ok()).unwrap_or(0) as u64 + 1)
        })
        .await
    }

    async fn beat(&self, beat: Heartbeat, within: Duration) -> Result<Vec<Heartbeat>> {
        #[derive(Deserialize)]
        struct Row {
            #[serde(rename = "_id")]
            node: crate::model::NodeId,
            name: String,
            joined: bool,
            hears: bool,
        }
        let db = self.db.clone();
        self.attempt(async move {
            let change = doc! {"$set": {"name": beat.name, "joined": beat.joined, "hears": beat.hears}, "$currentDate": {"at": true}};
            let update = db.nodes.find_one_and_update(doc! {"_id": beat.node.to_string()}, change);
            let own = update.upsert(true).return_document(ReturnDocument::After).await?.unwrap_or_default();
            let since = Timestamp(own.get_datetime("at")?.timestamp_millis()).minus(within);
            let rows: Vec<Row> = find_all(&db.nodes, doc! {"at": {"$gte": date(since)}}).await?;
            Ok(rows.into_iter().map(|Row { node, name, joined, hears }| Heartbeat { node, name, joined, hears }).collect())
        })
        .await
    }

    async fn purge(&self, now: Timestamp) -> Result<()> {
        self.run(|db| async move {
            let passed = || doc! {"$lte": date(now)};
            db.mail.delete_many(doc! {"keepUntil": passed()}).await?;
            db.mail.delete_many(doc! {"keyUntil": passed(), "mailbox": {"$exists": false}, "dropped": null}).await?;
            // Two nodes that confirm the last messages of a document at once may both leave it to the other.
            db.mail.delete_many(doc! {"mailbox": {"$gt": ""}, "letters": []}).await?;
            for keyed in [&db.mail, &db.tasks] {
                keyed.update_many(doc! {"keyUntil": passed()}, doc! {"$unset": {"key": 1, "keyUntil": 1}}).await?;
            }
            Ok(())
        })
        .await
    }
}

impl Collections {
    /// Returns what was read, once it is safe to act on. A standalone server shows a write before it has journaled
    /// it, whatever the read concern, so a crash could undo what an agent has been given, and the sender's retry
    /// would give it again. A write that changes nothing still waits for the journal.
    async fn journaled<T>(&self, read: Vec<T>) -> mongodb::error::Result<Vec<T>> {
        if self.standalone && !read.is_empty() {
            self.meta.delete_one(doc! {"_id": "nothing"}).await?;
        }
        Ok(read)
    }
}

async fn find_all<T: DeserializeOwned + Send + Sync>(
    collection: &Collection<Document>,
    filter: Document,
) -> mongodb::error::Result<Vec<T>> {
    collection.clone_with_type().find(filter).await?.try_collect().await
}

fn date(time: Timestamp) -> bson::DateTime {
    bson::DateTime::from_millis(time.0)
}

/// Matches any of these values, as text.
fn any_of<T: ToString>(values: &[T]) -> Document {
    doc! {"$in": values.iter().map(|value| Bson::String(value.to_string())).collect::<Vec<_>>()}
}
