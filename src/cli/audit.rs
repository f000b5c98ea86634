//! `a2a-router audit`.

use std::{collections::BTreeSet, io::Write, time::Duration};

use clap::Args;

use super::{
    admin::{Place, earlier},
    remote::{field, plain},
};
use crate::{
    access::audit::{self, AuditLog},
    model::{
        Timestamp,
        audit::{Entry, Filter},
        json,
    },
};

const USUAL_ENTRIES: usize = 50;
const POLL: Duration = Duration::from_millis(500);
/// A batch may land this long after one that follows it, through a slow write or a clock that differs.
const OVERLAP: Duration = Duration::from_secs(10);
const COLUMNS: [&str; 11] =
    ["at", "node", "user", "agent", "action", "target", "outcome", "count", "detail", "taskId", "traceId"];

#[derive(Args)]
pub struct Audit {
    /// Only what this user did
    #[arg(long)]
    user: Option<String>,
    /// Like task.start, or task for all of its kind
    #[arg(long)]
    action: Option<String>,
    /// The id of an agent, an entry or a user
    #[arg(long)]
    target: Option<String>,
    /// Like ok, forbidden, quota_exceeded, redacted or failed
    #[arg(long)]
    outcome: Option<String>,
    /// The id of a task or of a trace
    #[arg(long, aliases = ["task", "trace"])]
    id: Option<String>,
    /// Everything from then on: 12h, or 2027-01-31
    #[arg(long, value_parser = earlier)]
    since: Option<Timestamp>,
    /// Only what came before then
    #[arg(long, value_parser = earlier, conflicts_with = "follow")]
    until: Option<Timestamp>,
    /// Only the latest entries [default: 50; all with --since, --json or --csv]
    #[arg(long, short = 'n')]
    limit: Option<usize>,
    /// Goes on printing entries as they come
    #[arg(long, short)]
    follow: bool,
    /// Prints CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    place: Place,
}

#[derive(Clone, Copy)]
enum Format {
    Lines,
    Json,
    Csv,
}

impl Audit {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { user, action, target, outcome, id, since, until, limit, follow, csv, place } = self;
        let (admin, filter) = (place.open().await?, Filter { user, action, target, outcome, id, since, until });
        let format = if csv {
            Format::Csv
        } else if admin.json {
            Format::Json
        } else {
            Format::Lines
        };
        if csv {
            println!("{}", COLUMNS.join(","));
        }
        let (mut from, mut seen) = (audit::place(since.unwrap_or_default()), BTreeSet::new());
        if let Some(limit) = limit.or((since.is_none() && matches!(format, Format::Lines)).then_some(USUAL_ENTRIES)) {
            from = audit::place(Timestamp::now());
            let (latest, _) = admin.trail.before(Some(from.clone()), &filter, limit, Duration::MAX).await?;
            latest.iter().take(limit).rev().try_for_each(|entry| format.print(entry))?;
        }
        loop {
            let settled = audit::place(Timestamp::now().minus(OVERLAP));
            print_after(&admin.trail, from.clone(), &filter, format, (&settled, &mut seen)).await?;
            if !follow {
                return Ok(());
            }
            from = from.max(settled);
            seen = seen.split_off(&from);
            tokio::time::sleep(POLL).await;
        }
    }
}

/// `seen` has the batches from `settled` on that have been printed.
async fn print_after(
    trail: &AuditLog,
    mut from: String,
    filter: &Filter,
    format: Format,
    (settled, seen): (&String, &mut BTreeSet<String>),
) -> anyhow::Result<()> {
    loop {
        let (batches, mut fresh) = (trail.after(&from, filter).await?, Vec::new());
        if batches.is_empty() {
            return Ok(());
        }
        for (place, entries) in batches {
            fresh.extend(entries.into_iter().filter(|_| !seen.contains(&place)));
            seen.extend((place >= *settled).then(|| place.clone()));
            from = place;
        }
        fresh.sort_by_key(|entry| entry.at);
        fresh.iter().try_for_each(|entry| format.print(entry))?;
    }
}

impl Format {
    fn print(self, entry: &Entry) -> anyhow::Result<()> {
        let (mut out, row) = (std::io::stdout().lock(), serde_json::to_value(entry)?);
        let cells = COLUMNS.map(|name| row.get(name).map(|_| field(&row, &[name])));
        match self {
            Self::Json => writeln!(out, "{}", json::encode(entry))?,
            Self::Csv => {
                // A spreadsheet would run a cell that begins like a formula.
                let inert = |cell: String| {
                    if cell.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{cell}") } else { cell }
                };
                csv::Writer::from_writer(out).write_record(cells.map(Option::unwrap_or_default).map(inert))?;
            }
            Self::Lines => {
                let [at, node, user, agent, action, target, outcome, _, detail, task, trace] = cells;
                let extras = [
                    ("as ", agent),
                    ("×", (entry.count > 1).then(|| entry.count.to_string())),
                    ("", detail),
                    ("task ", task),
                    ("trace ", trace),
                    ("on ", node),
                ];
                let extras: Vec<_> =
                    extras.into_iter().filter_map(|(label, cell)| Some(format!("{label}{}", cell?))).collect();
                let [at, user, action, target, outcome] =
                    [at, user, action, target, outcome].map(|cell| cell.unwrap_or_else(|| "-".to_owned()));
                writeln!(
                    out,
                    "{}",
                    plain(&format!("{at}  {user:12}  {action:15}  {target:24}  {outcome:9}  {}", extras.join(", ")))
                )?;
            }
        }
        Ok(())
    }
}
