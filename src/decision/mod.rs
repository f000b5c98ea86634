//! The Decision Agent: it runs on one elected node, and recommends agents for a project to whichever node asks.

mod answer;
mod calibrated_model;
mod election;
mod embeddings;
mod index;
mod keywords;
mod lease;
mod ranking;
mod subjects;
mod tasks;
mod team;
mod text;
mod worker;

use std::{sync::Arc, time::Duration};

use answer::{Among, Answer, Question};
pub use election::Election;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};
use worker::RankingWorker;

use crate::{
    access::Access,
    background,
    directory::{Directory, Entry},
    embedding::Source,
    mesh::{self, Mesh, Method},
    model::{
        AgentId, Code, Error, Result,
        advice::{Advice, Candidate, Hit, Ranker},
        catalog::Kind,
        excerpt, limits,
        user::Identity,
    },
    registry::{Item, Registry},
    store::Store,
};

/// Long enough for another node to take over from a leader that has died.
const ANSWER_WAIT: Duration = Duration::from_secs(10);
/// A task starts without advice rather than wait longer than this.
const CHAT_WAIT: Duration = Duration::from_secs(1);
const LEADER_CHECK: Duration = Duration::from_millis(50);
const MOST_QUESTIONS: usize = 200;
const RANKING: std::ops::RangeInclusive<usize> = 1..=100;
const USUAL_RANKING: usize = 10;
const SUGGESTIONS: usize = 5;

pub struct Decision {
    pub election: Arc<Election>,
    /// The Decision Agent as one that can be given tasks.
    pub entry: Entry,
    mesh: Arc<Mesh>,
    directory: Arc<Directory>,
    access: Arc<Access>,
    worker: Arc<RankingWorker>,
    places: Semaphore,
}

impl Decision {
    pub fn new(
        election: Arc<Election>,
        mesh: Arc<Mesh>,
        store: Arc<dyn Store>,
        directory: Arc<Directory>,
        registry: Arc<Registry>,
        access: Arc<Access>,
    ) -> Arc<Self> {
        let (entry, worker) = (Entry::built_in(tasks::profile()), RankingWorker::new(registry.clone(), store));
        let decision =
            Arc::new(Self { election, entry, mesh, directory, access, worker, places: Semaphore::new(MOST_QUESTIONS) });
        let this = decision.clone();
        decision.mesh.serve(Method::Advice, move |_, question, reply| reply.later(this.clone().answer(question)));
        let (this, entries) = (decision.clone(), registry.clone());
        registry.changes.add(move |key| {
            this.worker.changed(key);
            // An ephemeral agent may be gone before anyone asks, so it alone starts no work.
            let lasts = |item| !matches!(item, Item::Agent(profile) if profile.agent.ephemeral == Some(true));
            if this.worker.has_model() && this.election.leads() && entries.item(key).is_some_and(lasts) {
                this.worker.wake.notify_one();
            }
        });
        let this = decision.clone();
        decision.election.changes.add(move |_| this.worker.wake.notify_one());
        background::spawn("ranking index", decision.clone().keep_ready());
        decision
    }

    /// Gets the model in the background. Until it is there, ranking is by keywords.
    pub fn use_model(&self, source: Source) {
        let worker = self.worker.clone();
        background::spawn("model download", async move { worker.fetch(source).await });
    }

    /// Whether `who` may ask for advice.
    pub fn check_advice(&self, who: &Identity) -> Result<()> {
        self.access.check(who, crate::access::Action::Call, &self.entry.profile)?;
        self.access.charge_task(who, self.entry.profile.id())
    }

    pub async fn advise(&self, asker: &Identity, project: String, limit: Option<usize>) -> Result<Advice> {
        let limit = limit.unwrap_or(USUAL_RANKING);
        if !RANKING.contains(&limit) {
            return Err(Error::field("limit", format!("must be from {} to {}", RANKING.start(), RANKING.end())));
        }
        match self.ask(question(asker, &project, limit, Among::Agents)?).await? {
            Answer::Advice(advice) => Ok(advice),
            Answer::Found(..) => Err(mesh::incompatible_version()),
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
        match self.ask(question(asker, text, limit, Among::Entries(kinds))?).await? {
            Answer::Found(ranker, hits) => Ok((ranker, hits)),
            Answer::Advice(_) => Err(mesh::incompatible_version()),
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
            own.filter(|entry| Some(entry.profile.id()) != except).min_by_key(ranking::Availability::of)
        };
        fitting.or_else(any).ok_or_else(|| Code::AgentOffline.because("this user has no agent online to take the chat"))
    }

    /// Only those that fit.
    async fn ask_briefly(&self, asker: &Identity, text: &str, among: Among, except: Vec<AgentId>) -> Vec<Candidate> {
        let ask = async {
            let usual = question(asker, excerpt(text, limits::PROJECT_BYTES / 4), SUGGESTIONS, among)?;
            self.ask(Question { except, patience: CHAT_WAIT, ..usual }).await
        };
        let Ok(Answer::Advice(Advice { ranking, team, .. })) = ask.await else { return Vec::new() };
        let fits = |it: &Candidate| it.score >= ranking::shown(ranking::FITS) || team.contains(&it.agent_id);
        ranking.into_iter().filter(fits).take(SUGGESTIONS).collect()
    }

    /// Asks the leader, and asks again whenever that turns out to be another node.
    async fn ask(&self, question: Question) -> Result<Answer> {
        let asking = async {
            loop {
                if let Some(leader) = self.election.leader() {
                    let replaced = async {
                        while self.election.leader().is_none_or(|now| now == leader) {
                            sleep(LEADER_CHECK).await;
                        }
                    };
                    tokio::select! {
                        answer = self.mesh.call::<_, Option<Result<Answer>>>(leader, Method::Advice, &question) => {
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
        let late = |_| Err(Error::unavailable("the Decision Agent did not answer in time; try again"));
        timeout(question.patience, asking).await.unwrap_or_else(late)
    }
}

fn question(asker: &Identity, text: &str, limit: usize, among: Among) -> Result<Question> {
    if text.len() > limits::PROJECT_BYTES {
        return Err(Code::TooLarge.because(format!("a project or a search is at most {} bytes", limits::PROJECT_BYTES)));
    }
    if text.trim().is_empty() {
        return Err(Error::field("project", "is empty"));
    }
    Ok(Question {
        asker: asker.clone(),
        text: text.to_owned(),
        limit,
        among,
        except: Vec::new(),
        patience: ANSWER_WAIT,
        traceparent: crate::telemetry::traceparent(),
    })
}
