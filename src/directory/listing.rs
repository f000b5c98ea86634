//! The directory as a viewer may see it.

use std::ops::Bound;

use super::{Directory, Entry, table::Table};
use crate::{
    access::{Action, Viewer},
    model::{
        Code, Error, Result,
        agent::{Activity, DirectoryEntry, DirectoryMode, DirectoryPage, Status},
        excerpt, limits,
    },
};

/// A page ends early at this size, so that it fits in a frame.
const PAGE_BYTES: usize = limits::FRAME_BYTES / 2;

impl Directory {
    /// A page in the order of ids.
    pub async fn page(
        &self,
        viewer: Viewer<'_>,
        mode: DirectoryMode,
        limit: Option<usize>,
        cursor: Option<&str>,
    ) -> Result<DirectoryPage> {
        let limit = limit.unwrap_or(limits::STATE_ITEMS);
        if !(1..=limits::DIRECTORY_PAGE).contains(&limit) {
            return Err(Error::field("limit", format!("must be from 1 to {}", limits::DIRECTORY_PAGE)));
        }
        let after = hex::decode(cursor.unwrap_or_default()).ok().and_then(|id| String::from_utf8(id).ok());
        let after = after.ok_or_else(|| Error::field("cursor", "is not a `nextCursor` from this router"))?;
        let (total, mut entries) = (self.total(viewer, mode), Vec::new());
        let next_cursor = {
            let (table, mut bytes) = (self.table.read(), 0);
            let mut visible = self.visible(&table, viewer, mode, &after).peekable();
            while let Some(entry) = visible.next_if(|_| entries.len() < limit && bytes < PAGE_BYTES) {
                bytes += entry.profile.agent.size() + entry.profile.omitted_bytes;
                entries.push(entry.clone());
            }
            visible.peek().and(entries.last()).map(|last| hex::encode(last.profile.id().as_str()))
        };
        let mut agents = Vec::with_capacity(entries.len());
        for entry in &entries {
            match self.render_whole(viewer, entry).await {
                Err(removed) if removed.code == Code::UnknownAgent => {}
                shown => agents.push(shown?),
            }
        }
        Ok(DirectoryPage { mode, agents, total, next_cursor })
    }

    /// A list of bounded size for `state`, with the viewer's own agents first, and the total.
    pub fn overview(&self, viewer: Viewer, mode: DirectoryMode) -> (Vec<DirectoryEntry>, usize) {
        let (total, table) = (self.total(viewer, mode), self.table.read());
        let owned = viewer.and_then(|viewer| table.by_owner.get(&viewer.user));
        let own = owned.map(|owned| if mode == DirectoryMode::Available { &owned.all } else { &owned.online });
        let is_own = |entry: &&Entry| viewer.is_some_and(|viewer| viewer.user == entry.profile.owner);
        let others = self.visible(&table, viewer, mode, "").filter(|entry| !is_own(entry));
        let entries = own.into_iter().flatten().filter_map(|id| table.agents.get(id)).chain(others);
        let entries = entries.take(limits::STATE_ITEMS).map(|entry| self.render_brief(viewer, entry));
        (entries.collect(), total)
    }

    /// The first of the viewer's own agents that are online.
    pub fn own_online(&self, viewer: Viewer, limit: usize) -> Vec<Entry> {
        let table = self.table.read();
        let own =
            viewer.and_then(|viewer| table.by_owner.get(&viewer.user)).into_iter().flat_map(|owned| &owned.online);
        own.filter_map(|id| table.agents.get(id)).take(limit).cloned().collect()
    }

    fn visible<'a>(
        &'a self,
        table: &'a Table,
        viewer: Viewer<'a>,
        mode: DirectoryMode,
        after: &str,
    ) -> impl Iterator<Item = &'a Entry> + use<'a> {
        let range = (Bound::Excluded(after), Bound::Unbounded);
        let entries: Box<dyn Iterator<Item = &Entry>> = match mode {
            DirectoryMode::Available => Box::new(table.agents.range::<str, _>(range).map(|(_, entry)| entry)),
            DirectoryMode::Connected => {
                Box::new(table.online.range::<str, _>(range).filter_map(|id| table.agents.get(id)))
            }
        };
        entries.filter(move |entry| self.access.allows(viewer, Action::Find, &entry.profile))
    }

    /// Policies may be slow at first, so they are asked while the table is free, and then remember their answers.
    fn total(&self, viewer: Viewer, mode: DirectoryMode) -> usize {
        let (table, all) = (self.table.read(), mode == DirectoryMode::Available);
        let doubtful: Box<dyn Iterator<Item = &Entry>> = match self.access.has_policies_on_finding() {
            true => Box::new(table.agents.values()),
            false => Box::new(table.private.iter().filter_map(|id| table.agents.get(id))),
        };
        let doubtful: Vec<_> =
            doubtful.filter(|entry| all || !entry.presences.is_empty()).map(|entry| entry.profile.clone()).collect();
        let listed = if all { table.agents.len() } else { table.online.len() };
        drop(table);
        listed - doubtful.iter().filter(|profile| !self.access.allows(viewer, Action::Find, *profile)).count()
    }

    /// With its texts cut short, and with no skills.
    pub fn render_brief(&self, viewer: Viewer, entry: &Entry) -> DirectoryEntry {
        self.render(viewer, entry, Some(limits::STATE_TEXT_CHARS))
    }

    pub async fn render_whole(&self, viewer: Viewer<'_>, entry: &Entry) -> Result<DirectoryEntry> {
        let mut shown = self.render(viewer, entry, None);
        if shown.instruction.is_some() && entry.profile.omitted_bytes > 0 {
            shown.instruction.clone_from(&self.whole(&entry.profile).await?.agent.instruction);
        }
        Ok(shown)
    }

    fn render(&self, viewer: Viewer, entry: &Entry, brief: Option<usize>) -> DirectoryEntry {
        let (agent, presence) = (&entry.profile.agent, entry.least_busy(0).ok());
        let text = |text: &String| brief.map_or(&text[..], |chars| excerpt(text, chars)).to_owned();
        let manages = self.access.allows(viewer, Action::Manage, &entry.profile);
        DirectoryEntry {
            agent_id: agent.id.clone(),
            name: agent.name.clone(),
            description: agent.description.as_ref().map(text).unwrap_or_default(),
            instruction: agent.instruction.as_ref().filter(|_| manages).map(text),
            skills: agent.skills.as_ref().filter(|_| brief.is_none()).cloned(),
            delay_ms: agent.delay_ms.unwrap_or(0),
            status: entry.status(),
            activity: entry.activity(),
            connection_id: presence.map(|presence| presence.address),
            node: presence.map(|presence| presence.node.clone()),
            replicas: agent.is_shared().then_some(entry.presences.len()),
        }
    }
}

impl Entry {
    pub fn status(&self) -> Status {
        if self.presences.is_empty() { Status::Down } else { Status::Online }
    }

    /// A shared agent is idle only when all its replicas are.
    pub fn activity(&self) -> Activity {
        let mut activities = self.presences.iter().map(|presence| presence.work().activity);
        activities.find(|activity| *activity != Activity::Idle).unwrap_or_default()
    }
}
