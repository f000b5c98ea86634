//! What each A2A operation does, whichever binding and version it came in.

use std::sync::Arc;

use a2a_router_protocol::InvalidId;
use axum::http::request::Parts;
use futures_util::{StreamExt, future::try_join_all, stream::BoxStream};
use serde_json::json;

use super::{
    asks_for_current, card,
    document::{Document, TaskWriter},
    streams, text,
};
use crate::{
    api::Api,
    directory::Entry,
    model::{
        Code, Error, IdempotencyKey, Result, TaskId, Timestamp,
        a2a::{Dialect, HookConfig, Operation, Query, Role, SendRequest, TaskPage, TaskState, check_parts},
        json::{self, Json},
        task::{Extras, TaskHeader},
        user::Identity,
    },
    store::Listing,
    tasks::{Include, NewTask, Tasks},
    telemetry::{self, TraceSpan},
};

const PAGE: std::ops::RangeInclusive<usize> = 1..=100;
const USUAL_PAGE: usize = 50;
const READ_AT_ONCE: usize = 4;

pub enum Answer {
    One(Document),
    Stream(BoxStream<'static, Result<Document>>),
}

pub struct Call {
    api: Arc<Api>,
    who: Arc<Identity>,
    agent: Entry,
    dialect: Dialect,
    key: Option<IdempotencyKey>,
    traceparent: Option<String>,
    extensions: Option<Vec<String>>,
}

/// A text that protobuf left empty counts as absent.
fn parse_given<T: std::str::FromStr<Err = InvalidId>>(field: &str, text: Option<&str>) -> Result<Option<T>> {
    text.filter(|text| !text.is_empty()).map(|text| text.parse().map_err(|rule| Error::field(field, rule))).transpose()
}

fn task_id(field: &str, text: Option<&str>) -> Result<TaskId> {
    parse_given(field, text)?.ok_or_else(|| Error::field(field, "is missing"))
}

impl Call {
    pub fn new(api: Arc<Api>, who: Arc<Identity>, agent: &str, head: &Parts, dialect: Dialect) -> Result<Self> {
        asks_for_current(head)?;
        let (agent, key) =
            (api.services.visible(Some(&who), agent)?, parse_given("Idempotency-Key", text(head, "idempotency-key"))?);
        let traceparent = crate::api::http::traceparent(head);
        let extensions = text(head, "a2a-extensions").or(text(head, "x-a2a-extensions"));
        let extensions = extensions.map(|list| list.split(',').map(|uri| uri.trim().to_owned()).collect());
        Ok(Self { api, who, agent, dialect, key, traceparent, extensions })
    }

    pub async fn perform(mut self, operation: Operation, params: Json) -> Result<Answer> {
        let (dialect, _in_progress) = (self.dialect, self.api.calls.token());
        let params = dialect.read_request(operation, params);
        if !params.get().starts_with('{') {
            return Err(Error::field("params", "must be an object"));
        }
        let (name, opens) = (operation.name(false), matches!(operation, Operation::Send | Operation::Stream));
        let step = TraceSpan::new(telemetry::Role::Server, name, self.traceparent.as_deref(), opens);
        let step = step
            .with("rpc.system.name", "a2a")
            .with("rpc.method", name)
            .with("gen_ai.agent.id", self.agent.profile.id());
        self.traceparent = step.traceparent().map(str::to_owned);
        let translate = move |answer: Document| answer.map(|json| dialect.write_answer(operation, json));
        Ok(match step.run(self.dispatch(operation, params.get())).await? {
            Answer::One(answer) => Answer::One(translate(answer)),
            Answer::Stream(events) => Answer::Stream(events.map(move |event| event.map(translate)).boxed()),
        })
    }

    fn writer(&self) -> TaskWriter {
        let share = self.api.services.budget.share(Some(&self.who.user));
        TaskWriter { tasks: self.tasks().clone(), share, dialect: self.dialect }
    }

    fn tasks(&self) -> &Arc<Tasks> {
        &self.api.services.tasks
    }

    async fn dispatch(&self, operation: Operation, params: &str) -> Result<Answer> {
        let query = || json::parse::<Query>(params, "");
        Ok(Answer::One(match operation {
            Operation::Send | Operation::Stream => {
                return self.send(json::parse(params, "")?, operation.streams()).await;
            }
            Operation::Subscribe => return self.subscribe(query()?).await,
            Operation::Get => self.get(query()?).await?,
            Operation::List => self.list(query()?).await?,
            Operation::Cancel => self.cancel(query()?).await?,
            Operation::CreateHook => Document::of(&self.create_hook(json::parse(params, "")?).await?),
            Operation::GetHook | Operation::ListHooks | Operation::DeleteHook => {
                self.hooks(operation, query()?).await?
            }
            Operation::Card => {
                let profile = self.api.services.directory.whole(&self.agent.profile).await?;
                Document::of(&card::render(&self.api.settings, &profile, self.dialect == Dialect::Current))
            }
        }))
    }

    /// A task that is not this agent's looks like a missing one.
    async fn own(&self, field: &str, id: Option<&str>) -> Result<Arc<TaskHeader>> {
        self.confirm(self.tasks().recall(&self.who, &task_id(field, id)?).await?)
    }

    fn confirm(&self, task: Arc<TaskHeader>) -> Result<Arc<TaskHeader>> {
        if task.agent == self.agent.profile.key() { Ok(task) } else { Err(Error::unknown_task(&task.id)) }
    }

    async fn shown(&self, task: Arc<TaskHeader>, include: Include) -> Result<Document> {
        let until = task.log.events;
        self.writer().write(task, until, include).await
    }

    async fn send(
        &self,
        SendRequest { message, configuration, metadata }: SendRequest,
        streams: bool,
    ) -> Result<Answer> {
        let agent = self.api.services.callee(&self.who, self.agent.profile.id().as_str())?;
        check_parts(&message.parts, "message.parts")?;
        if message.message_id.is_empty() {
            return Err(Error::field("message.messageId", "is missing"));
        }
        if message.role != Role::User {
            return Err(Error::field("message.role", "must be the user's"));
        }
        let configuration = configuration.unwrap_or_default();
        let new = NewTask {
            context_id: parse_given("message.contextId", message.context_id.as_deref())?,
            task_id: parse_given("message.taskId", message.task_id.as_deref())?,
            key: self.key.clone(),
            is_blocking: !streams && configuration.return_immediately != Some(true),
            traceparent: self.traceparent.clone(),
            extras: Extras {
                metadata,
                accepted_output_modes: configuration.accepted_output_modes,
                extensions: self.extensions.clone(),
            },
            hook: configuration
                .task_push_notification_config
                .map(|config| self.tasks().hook(&self.who, config, self.dialect))
                .transpose()?,
            ..NewTask::new(agent, self.who.user.clone(), message)
        };
        let task = self.api.services.start_task(&self.who, new).await?.task;
        let include = Include::history(configuration.history_length);
        if streams {
            return streams::from_start(&self.writer(), &self.who, task, include).await.map(Answer::Stream);
        } else if configuration.return_immediately == Some(true) {
            return Ok(Answer::One(self.shown(task, include).await?.into_event()));
        }
        let follower = self.tasks().follow(&self.who, task.clone(), task.asks.last);
        streams::outcome(&self.writer(), follower, include).await.map(Answer::One)
    }

    async fn subscribe(&self, query: Query) -> Result<Answer> {
        let task = self.tasks().watch(&self.who, &self.own("id", query.id.as_deref()).await?.id).await?;
        if task.state.is_terminal() {
            return Err(Code::TaskEnded.because("the task has ended, so there is nothing to subscribe to"));
        }
        let follower = self.tasks().follow(&self.who, task.clone(), task.log.events);
        streams::from_snapshot(&self.writer(), follower, Include::ALL).await.map(Answer::Stream)
    }

    async fn get(&self, query: Query) -> Result<Document> {
        let task = self.confirm(self.tasks().get(&self.who, &task_id("id", query.id.as_deref())?).await?)?;
        self.shown(task, Include::history(query.history_length)).await
    }

    async fn cancel(&self, query: Query) -> Result<Document> {
        let cancelled = self.tasks().cancel(&self.who, &self.own("id", query.id.as_deref()).await?.id).await;
        let task = cancelled.map_err(|error| {
            if error.code == Code::TaskEnded { Code::NotCancelable.because(error.message) } else { error }
        })?;
        self.shown(task, Include::ALL).await
    }

    async fn list(&self, query: Query) -> Result<Document> {
        let page_size = query.page_size.unwrap_or(USUAL_PAGE);
        if !PAGE.contains(&page_size) {
            return Err(Error::field("pageSize", format!("must be from {} to {}", PAGE.start(), PAGE.end())));
        }
        let state = query.status.filter(|name| !name.is_empty() && name != "TASK_STATE_UNSPECIFIED");
        let listing = Listing {
            agent: self.agent.profile.key(),
            caller: self.who.user.clone(),
            context: parse_given("contextId", query.context_id.as_deref())?,
            state: state
                .map(|name| TaskState::named(&name).ok_or_else(|| Error::field("status", "is not a task state")))
                .transpose()?,
            since: query.status_timestamp_after,
        };
        let place = |token: String| {
            let place =
                token.split_once('_').and_then(|(time, id)| Some((Timestamp(time.parse().ok()?), id.parse().ok()?)));
            place.ok_or_else(|| Error::field("pageToken", "is not a `nextPageToken` from this router"))
        };
        let after = query.page_token.filter(|token| !token.is_empty()).map(place).transpose()?;
        let (mut records, total_size) = self.tasks().list(&listing, after.as_ref(), page_size + 1).await?;
        let has_more = records.drain(page_size.min(records.len())..).count() > 0;
        let next_page_token = records
            .last()
            .filter(|_| has_more)
            .map(|last| format!("{}_{}", last.status_at.0, last.id))
            .unwrap_or_default();
        let include = Include { history: query.history_length, artifacts: query.include_artifacts == Some(true) };
        let show = async |task| {
            self.shown(if include.artifacts { self.tasks().current(task).await? } else { task }, include).await
        };
        let (mut tasks, mut large) = (Vec::new(), Vec::new());
        for some in records.chunks(READ_AT_ONCE) {
            for shown in try_join_all(some.iter().map(|task| show(task.clone())).collect::<Vec<_>>()).await? {
                tasks.push(shown.json);
                large.extend(shown.large);
            }
        }
        Ok(Document { json: Json::of(&TaskPage { tasks, next_page_token, page_size, total_size }), large })
    }

    /// Webhooks hold the caller's secrets, so not even the agent's owner may see them.
    async fn callers_own(&self, id: Option<&str>) -> Result<TaskId> {
        let task = self.own("taskId", id).await?;
        if task.caller == self.who.user {
            Ok(task.id.clone())
        } else {
            Err(self.api.services.access.deny_task(&self.who, &task))
        }
    }

    async fn create_hook(&self, config: HookConfig) -> Result<HookConfig> {
        let id = self.callers_own(Some(&config.task_id)).await?;
        let hook = self.tasks().hook(&self.who, config.clone(), self.dialect)?;
        let config = HookConfig { id: hook.config.id.clone(), ..config };
        self.tasks().set_hook(&self.who, &id, hook).await.map(|()| config)
    }

    async fn hooks(&self, operation: Operation, query: Query) -> Result<Document> {
        let id = self.callers_own(query.task_id.as_deref()).await?;
        if operation == Operation::DeleteHook {
            let hook = query.id.ok_or_else(|| Error::field("id", "is missing"))?;
            return self.tasks().remove_hook(&self.who, &id, hook).await.map(|()| Document::of(&json!({})));
        }
        let configs = self.tasks().hooks(&id).await?;
        let mut configs = configs.into_iter().map(|config| HookConfig { task_id: id.to_string(), ..config });
        if operation == Operation::ListHooks {
            return Ok(Document::of(&json!({"configs": configs.collect::<Vec<_>>(), "nextPageToken": ""})));
        }
        let config = configs.find(|config| query.id.as_ref().is_none_or(|id| *id == config.id));
        config
            .map(|config| Document::of(&config))
            .ok_or_else(|| Code::UnknownTask.because("the task has no such push notification config"))
    }
}
