//! Brings the tasks of a format 1 store into format 2, before the node serves. It can be stopped at any point.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::events::EventStore;
use crate::{
    access::Vault,
    model::{
        Address, NodeId, Result, TaskId,
        a2a::{Dialect, HookConfig},
        task::{Asks, Attempt, EventLog, Holder, Hook, HookProgress, TaskDetails, TaskHeader, TaskSummary, Webhooks},
    },
    store::{Format1Task, Heartbeat, Store, TaskRow},
};

/// A node that has not left a heartbeat for this long is gone.
const ALIVE: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(8);
const RECHECK: Duration = Duration::from_millis(250);
/// The kind of the records that name the tasks whose webhooks have secrets in plain.
const PLAIN_WEBHOOKS: &str = "plain-webhooks";
const PAGE: usize = 100;

/// The fields of a format 1 record that have moved or changed. The others keep their names in the header, its log, or
/// the details.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Moved {
    asks: Vec<u64>,
    handed: usize,
    last_ask: u64,
    attempt: u32,
    holder: Option<Holder>,
    former: Vec<Address>,
    reported: bool,
    sequence: Option<u64>,
    answered: bool,
    #[serde(default)]
    hooks: Vec<Format1Hook>,
    courier: Option<NodeId>,
}

#[derive(Deserialize)]
struct Format1Hook {
    config: HookConfig,
    dialect: Dialect,
    sent: u64,
}

fn convert(Format1Task { record, summary }: &Format1Task) -> serde_json::Result<(TaskHeader, TaskDetails)> {
    let old: Moved = serde_json::from_str(record)?;
    let mut fields: std::collections::BTreeMap<&str, &serde_json::value::RawValue> = serde_json::from_str(record)?;
    let mut log: EventLog = serde_json::from_str(record)?;
    log.opening = serde_json::from_str::<TaskSummary>(summary)?.text.filter(|_| log.opening().is_none());
    fields.retain(|name, _| !["hooks", "tail"].contains(name));
    fields.extend(
        ["asks", "attempt", "log"].into_iter().zip([serde_json::from_str::<&serde_json::value::RawValue>("{}")?; 3]),
    );
    let rest = serde_json::to_string(&fields)?;
    let (header, details): (TaskHeader, TaskDetails) = (serde_json::from_str(&rest)?, serde_json::from_str(&rest)?);

    let (mut hooks, mut progress) = (Vec::new(), Vec::new());
    for (key, Format1Hook { config, dialect, sent }) in (0..).zip(old.hooks) {
        hooks.push(Hook { key, config, dialect, secrets: None });
        progress.push(HookProgress { key, sent });
    }
    let Moved { attempt: number, holder, former, reported, sequence, answered, .. } = old;
    let header = TaskHeader {
        version: header.version + 1,
        details_version: header.version + 1,
        asks: Asks { open: old.asks, handed: old.handed, last: old.last_ask },
        attempt: Attempt { number, holder, former, reported, sequence, answered },
        webhooks: old.courier.map(|node| Webhooks { node, progress }),
        log,
        ..header
    };
    Ok((header, TaskDetails { hooks, ..details }))
}

/// `beat` is that of this node, which does not serve yet.
pub async fn upgrade(store: &Arc<dyn Store>, vault: &Vault, beat: Heartbeat) -> anyhow::Result<()> {
    if !store.is_upgraded().await? && wait_for_old_nodes(&**store, &beat).await? {
        store.begin_upgrade().await?;
        // One may have started just before it would have been refused.
        if wait_for_old_nodes(&**store, &beat).await? {
            tracing::info!("upgrading the store to format {}", crate::store::FORMAT);
            convert_all(store, vault).await?;
            store.finish_upgrade().await?;
        }
    }
    Ok(encrypt_plain_webhooks(&**store, vault).await?)
}

/// No node serves in format 2 before the upgrade is done, so any that does is an old one. Returns false if another
/// node has done the upgrade meanwhile.
async fn wait_for_old_nodes(store: &dyn Store, beat: &Heartbeat) -> anyhow::Result<bool> {
    let began = Instant::now();
    loop {
        let serving = store.beat(beat.clone(), ALIVE).await?.into_iter().filter(|other| other.joined);
        let names: Vec<_> = serving.map(|other| other.name).collect();
        if store.is_upgraded().await? {
            return Ok(false);
        } else if names.is_empty() {
            return Ok(true);
        } else if began.elapsed() > PATIENCE {
            bail!("the store needs an upgrade, and an older release is using it; first stop {}", names.join(", "));
        }
        sleep(RECHECK).await;
    }
}

async fn convert_all(store: &Arc<dyn Store>, vault: &Vault) -> anyhow::Result<()> {
    let (events, mut after) = (EventStore::new(store.clone()), None::<TaskId>);
    loop {
        let mut rows = Vec::new();
        for old in store.format_1_tasks(after.as_ref()).await? {
            let unread =
                || format!("cannot read the stored task after {}", after.as_ref().map_or("the start", TaskId::as_str));
            let (mut task, mut details) = convert(&old).ok().with_context(unread)?;
            if details.hooks.iter_mut().try_for_each(|hook| vault.seal_webhook(&task.caller, hook)).is_err() {
                store.swap_record(PLAIN_WEBHOOKS, task.id.as_str(), None, Some((0, "{}".to_owned()))).await?;
            }
            // The same series each time, so that doing it again stores nothing twice.
            events.store_apart(&mut task, |event| event.number).await?;
            rows.push(TaskRow::new(&task, Some(&details)));
            after = Some(task.id);
        }
        if rows.is_empty() {
            return Ok(());
        }
        store.replace_format_1_tasks(rows).await?;
    }
}

/// Catches up on the secrets that were upgraded by a node with no key.
async fn encrypt_plain_webhooks(store: &dyn Store, vault: &Vault) -> Result<()> {
    loop {
        let plain = store.records_after(PLAIN_WEBHOOKS, "", PAGE).await?;
        if plain.is_empty() {
            return Ok(());
        } else if !vault.has_key() {
            tracing::warn!("some webhooks' secrets are stored in plain; set A2A_SECRET_KEY to have them encrypted");
            return Ok(());
        }
        for record in plain {
            if encrypt_webhooks(store, vault, &record.id).await? {
                store.swap_record(PLAIN_WEBHOOKS, &record.id, Some(record.stamp), None).await?;
            }
        }
    }
}

/// Returns false if another write came first.
async fn encrypt_webhooks(store: &dyn Store, vault: &Vault, id: &str) -> Result<bool> {
    let Ok(id) = id.parse() else { return Ok(true) };
    let Some((mut task, mut details)) = store.task(&id).await? else { return Ok(true) };
    details.hooks.iter_mut().try_for_each(|hook| vault.seal_webhook(&task.caller, hook))?;
    (task.version, task.details_version) = (task.version + 1, task.version + 1);
    Ok(store.put_tasks(vec![TaskRow::new(&task, Some(&details))]).await?.pop().transpose()? == Some(true))
}
