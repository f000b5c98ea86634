//! Answering questions, on the leader.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::{Decision, index::Indexed, ranking, team, worker::State};
use crate::{
    access::Action,
    model::{
        AgentId, DECISION_AGENT, Error, Result,
        advice::{Advice, Hit, Ranker},
        catalog::Kind,
        excerpt, limits,
        user::Identity,
    },
    registry::Item,
    telemetry::{Role, TraceSpan},
};

#[derive(Clone, Serialize, Deserialize)]
pub struct Question {
    pub asker: Identity,
    pub text: String,
    pub limit: usize,
    pub among: Among,
    pub except: Vec<AgentId>,
    /// How long the asker waits.
    pub patience: Duration,
    pub traceparent: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Among {
    /// Entries of these kinds, for a search.
    Entries(Vec<Kind>),
    Agents,
    Online,
    OwnOnline,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Advice(Advice),
    Found(Ranker, Vec<Hit>),
}

fn flooded() -> Error {
    Error::unavailable("the Decision Agent has too many questions; try again")
}

impl Decision {
    /// `None` if this node does not lead. The outer error is the mesh's, and makes the asker try again.
    pub(super) async fn answer(self: Arc<Self>, question: Question) -> Result<Option<Result<Answer>>> {
        if !self.election.leads() {
            return Ok(None);
        }
        let span = TraceSpan::new(Role::Server, "rank", question.traceparent.as_deref(), false)
            .with("gen_ai.agent.id", DECISION_AGENT);
        let Ok(_place) = self.places.try_acquire().inspect_err(|_| span.fail(&flooded())) else {
            return Ok(Some(Err(flooded())));
        };
        let (asked, question) = (Instant::now(), Arc::new(question));
        let answer = loop {
            let (this, question) = (self.clone(), question.clone());
            let attempt = self.worker.run_in_turn(move |state| match asked.elapsed() {
                waited if waited > question.patience.mul_f32(0.8) => Some(Err(flooded())),
                waited if waited < question.patience / 3 && state.is_nearly_ready() => None,
                _ => Some(this.rank(state, &question)),
            });
            match attempt.await.unwrap_or_else(|error| Some(Err(error))) {
                Some(answer) => break answer,
                None => _ = self.worker.step().await,
            }
        };
        self.worker.wake.notify_one();
        Ok(self.election.leads().then_some(answer.inspect_err(|error| span.fail(error))))
    }

    fn rank(&self, state: &State, Question { asker, text, limit, among, except, .. }: &Question) -> Result<Answer> {
        let (action, needs_online) = match among {
            Among::Entries(_) => (Action::Find, false),
            Among::Agents => (Action::Call, false),
            Among::Online => (Action::Call, true),
            Among::OwnOnline => (Action::Represent, true),
        };
        let kinds = if let Among::Entries(kinds) = among { &kinds[..] } else { &[Kind::Agent] };
        let eligible = |Indexed { document, item, .. }: &Indexed| {
            if !kinds.contains(&document.subject.key.kind) || !self.access.allows(Some(asker), action, item) {
                return None;
            }
            let Item::Agent(profile) = item else { return Some(ranking::Eligible { entry: None }) };
            let entry = self.directory.entry_of(&profile.key()).filter(|_| !except.contains(profile.id()))?;
            (!needs_online || !entry.presences.is_empty()).then_some(ranking::Eligible { entry: Some(entry) })
        };
        let ranking =
            ranking::rank(&state.index, state.calibrated_model(), text, *limit, eligible).map_err(|error| {
                tracing::error!("cannot rank: {error:#}");
                Error::unavailable("the Decision Agent's model has failed")
            })?;
        if !matches!(among, Among::Entries(_)) {
            return Ok(Answer::Advice(team::advise(&state.index, &ranking, *limit, self.directory.node_name())));
        }
        let hit = |found: &ranking::Match| Hit {
            subject: found.indexed.document.subject.clone(),
            score: ranking::shown(found.score),
            description: excerpt(&found.indexed.document.description, limits::STATE_TEXT_CHARS).to_owned(),
        };
        Ok(Answer::Found(ranking.ranker, ranking.listed(*limit).map(hit).collect()))
    }

    /// On the leader, works ahead of the questions. On any other node, keeps the memory free.
    pub(super) async fn keep_ready(self: Arc<Self>) {
        loop {
            self.worker.wake.notified().await;
            while self.worker.has_model() && self.election.leads() && self.worker.step().await == Ok(true) {}
            if self.election.leader().is_some() && !self.election.leads() {
                self.worker.rest().await;
            }
        }
    }
}
