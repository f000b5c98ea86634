//! The Decision Agent: it runs on one elected node, and recommends agents for a project to whichever node asks.

mod election;
mod index;
mod lease;
mod ranking;
mod subjects;
mod tasks;
mod text;

use std::{sync::Arc, time::Duration};

pub use election::Election;
use index::{Index, Indexed};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

use crate::{
    access::{Access, Action},
    directory::{Directory, Entry},
    mesh::{self, Mesh, Topic},
    model::{
        AgentId, Code, Error, Result,
        advice::{Advice, Candidate, Hit, Ranker},
        catalog::{Key, Kind},
        excerpt, limits,
        user::Identity,
    },
    queue::Stale,
    registry::{Item, Registry},
};

/// Long enough for another node to take over from a leader that has died.
const ANSWER_WAIT: Duration = Duration::from_secs(10);
/// A task starts without advice rather than wait longer than this.
const CHAT_WAIT: Duration = Duration::from_secs(1);
const LEADER_CHECK: Duration = Duration::from_millis(50);
const MOST_QUESTIONS: usize = 1000;
const RANKING: std::ops::RangeInclusive<usize> = 1..=100;
const USUAL_RANKING: usize = 10;
const SUGGESTIONS: usize = 5;

#[derive(Clone, Serialize, Deserialize)]
struct Question {
    asker: Identity,
    project: String,
    limit: usize,
    among: Among,
    except: Vec<AgentId>,
}

#[derive(Serialize, Deserialize)]
enum Answer {
    Advice(Advice),
    Found(Ranker, Vec<Hit>),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Among {
    /// Entries of these kinds, for a search.
    Entries(Vec<Kind>),
    All,
    Online,
    OwnOnline,
}

pub struct Decision {
    pub election: Arc<Election>,
    /// The Decision Agent as one that can be given tasks.
    pub entry: Entry,
    mesh: Arc<Mesh>,
    directory: Arc<Directory>,
    registry: Arc<Registry>,
    access: Arc<Access>,
    /// Built at the first question, and dropped with the lease. Its lock is the queue of questions.
    index: Arc<tokio::sync::Mutex<Index>>,
    stale: Stale<Key>,
    places: Semaphore,
}

impl Decision {
    pub fn new(
        election: Arc<Election>,
        mesh: Arc<Mesh>,
        directory: Arc<Directory>,
        registry: Arc<Registry>,
        access: Arc<Access>,
    ) -> Arc<Self> {
        let ((index, stale), places) = (Default::default(), Semaphore::new(MOST_QUESTIONS));
        let decision = Arc::new(Self {
            election,
            entry: Entry::built_in(tasks::profile()),
            mesh,
            directory,
            registry,
            access,
            index,
            stale,
            places,
        });
        let this = decision.clone();
        decision.mesh.serve(Topic::Advice, move |_, question, reply| reply.later(this.clone().answer(question)));
        let this = decision.clone();
        decision.registry.changes.add(move |key| this.stale.mark(|| key.clone()));
        let this = decision.clone();
        decision.election.changes.add(move |_| {
            if let Some(mut index) = this.index.try_lock().ok().filter(|_| !this.election.leads()) {
                *index = Index::default();
                this.stale.mark_all();
            }
        });
        decision
    }

    pub async fn advise(&self, asker: &Identity, project: String, limit: Option<usize>) -> Result<Advice> {
        let limit = limit.unwrap_or(USUAL_RANKING);
        if !RANKING.contains(&limit) {
            return Err(Error::field("limit", format!("must be from {} to {}", RANKING.start(), RANKING.end())));
        }
        if project.len() > limits::PROJECT_BYTES {
            return Err(Code::TooLarge.because(format!("a project is at most {} bytes", limits::PROJECT_BYTES)));
        }
        let question = Question { asker: asker.clone(), project, limit, among: Among::All, except: Vec::new() };
        match self.ask(question, ANSWER_WAIT).await? {
            Answer::Advice(advice) => Ok(advice),
            Answer::Found(..) => Err(mesh::misunderstood()),
        }
    }

    /// Ranks the registry's entries of these kinds, and the tools of its MCP servers.
    pub async fn search(
        &self,
        asker: &Identity,
        text: &str,
        kinds: Vec<Kind>,
        limit: usize,
    ) -> Result<(Ranker, Vec<Hit>)> {
        if text.len() > limits::PROJECT_BYTES {
            return Err(Code::TooLarge.because(format!("a search is at most {} bytes", limits::PROJECT_BYTES)));
        }
        let (project, among) = (text.to_owned(), Among::Entries(kinds));
        match self
            .ask(Question { asker: asker.clone(), project, limit, among, except: Vec::new() }, ANSWER_WAIT)
            .await?
        {
            Answer::Found(ranker, hits) => Ok((ranker, hits)),
            Answer::Advice(_) => Err(mesh::misunderstood()),
        }
    }

    /// Online agents that could help with a chat. There are none if no advice can be had.
    pub async fn suggest(&self, asker: &Identity, text: &str, except: Vec<AgentId>) -> Vec<Candidate> {
        self.ask_briefly(asker, text, Among::Online, except).await
    }

    /// The user's own online agent that best fits a chat, or the most available one if none fits.
    pub async fn pick(&self, asker: &Identity, text: &str, except: Option<&AgentId>) -> Result<Entry> {
        let fitting = self.ask_briefly(asker, text, Among::OwnOnline, except.into_iter().cloned().collect()).await;
        let fitting = fitting.iter().find_map(|candidate| self.directory.entry(candidate.agent_id.as_str()));
        let any = || {
            let own = self.directory.own_online(Some(asker), limits::STATE_ITEMS).into_iter();
            own.filter(|entry| Some(entry.profile.id()) != except).min_by_key(ranking::availability)
        };
        fitting.or_else(any).ok_or_else(|| Code::AgentOffline.because("this user has no agent online to take the chat"))
    }

    async fn ask_briefly(&self, asker: &Identity, text: &str, among: Among, except: Vec<AgentId>) -> Vec<Candidate> {
        let project = excerpt(text, limits::PROJECT_BYTES / 4).to_owned();
        let advice =
            self.ask(Question { asker: asker.clone(), project, limit: SUGGESTIONS, among, except }, CHAT_WAIT).await;
        if let Ok(Answer::Advice(advice)) = advice { advice.ranking } else { Vec::new() }
    }

    /// Asks the leader, and asks again whenever that turns out to be another node.
    async fn ask(&self, question: Question, wait: Duration) -> Result<Answer> {
        let asking = async {
            loop {
                if let Some(leader) = self.election.leader() {
                    let replaced = async {
                        while self.election.leader().is_none_or(|now| now == leader) {
                            sleep(LEADER_CHECK).await;
                        }
                    };
                    tokio::select! {
                        answer = self.mesh.call::<_, Option<Result<Answer>>>(leader, Topic::Advice, &question) => {
                            if let Ok(Some(answer)) = answer {
                                return answer;
                            }
                        }
                        () = replaced => continue,
                    }
                }
                sleep(LEADER_CHECK).await;
            }
        };
        timeout(wait, asking)
            .await
            .unwrap_or_else(|_| Err(Error::unavailable("no node runs the Decision Agent just now")))
    }

    /// `None` if this node does not lead. The outer error is the mesh's, and makes the asker try again.
    async fn answer(self: Arc<Self>, question: Question) -> Result<Option<Result<Answer>>> {
        if !self.election.leads() {
            return Ok(None);
        }
        let Ok(_place) = self.places.try_acquire() else {
            return Ok(Some(Err(Error::unavailable("the Decision Agent has too many questions; try again"))));
        };
        let (this, mut index) = (self.clone(), self.index.clone().lock_owned().await);
        let advice = tokio::task::spawn_blocking(move || this.rank(&mut index, &question)).await;
        Ok(self.election.leads().then_some(advice.map_err(|_| Error::unavailable("internal error"))))
    }

    fn rank(&self, index: &mut Index, question: &Question) -> Answer {
        match self.stale.take() {
            Some(keys) => keys.into_iter().for_each(|key| index.set(key.clone(), self.registry.item(&key))),
            None => {
                *index = Index::default();
                self.registry.items().for_each(|item| index.set(item.key(), Some(item)));
            }
        }
        let (asker, Question { project, limit, among, except, .. }) = (Some(&question.asker), question);
        if let Among::Entries(kinds) = among {
            let eligible = |found: &Indexed| {
                kinds.contains(&found.document.subject.key.kind) && self.access.allows(asker, Action::Find, &found.item)
            };
            return Answer::Found(Ranker::Lexical, ranking::search(index, project, *limit, eligible));
        }
        let action = if *among == Among::OwnOnline { Action::Represent } else { Action::Call };
        Answer::Advice(ranking::advise(index, project, *limit, self.directory.node_name(), |found| {
            let Item::Agent(profile) = &found.item else { return None };
            self.directory.entry(profile.id().as_str()).filter(|entry| {
                (*among == Among::All || !entry.presences.is_empty())
                    && !except.contains(profile.id())
                    && self.access.allows(asker, action, &entry.profile)
            })
        }))
    }
}
