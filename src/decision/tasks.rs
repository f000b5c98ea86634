//! The Decision Agent as an agent like any other: a task's text is a project, and its artifact is the advice.

use std::sync::Arc;

use super::Decision;
use crate::{
    model::{
        DECISION_ADDRESS, DECISION_AGENT, Result,
        a2a::{Artifact, Part, TaskState, text_of},
        agent::{AgentSpec, Profile, Skill},
        json::Json,
        user::Identity,
    },
    tasks::{Chunk, NewTask, Report, Reporter, Started, Tasks},
};

/// The node that takes such a task also answers it. If that node dies first, the task fails after this long.
const TIMEOUT_MS: u64 = 30_000;

pub(super) fn profile() -> Profile {
    let skill = Skill {
        id: "advise".to_owned(),
        name: "Recommend a team".to_owned(),
        description: "Given a project in Spanish or English, names the agents that cover it, and what nobody covers."
            .to_owned(),
        tags: vec!["discovery".to_owned(), "routing".to_owned()],
        examples: vec!["Una plataforma academica con API, cursos y reportes".to_owned()],
        ..Skill::default()
    };
    let agent = AgentSpec {
        description: Some("Recommends agents on this router for a project.".to_owned()),
        skills: Some(vec![skill]),
        ..AgentSpec::named(DECISION_AGENT.parse().expect("a valid id"), "Decision Agent".to_owned())
    };
    Profile::new(agent, DECISION_ADDRESS.parse().expect("a valid id"), 0)
}

impl Decision {
    pub fn take_task(
        self: &Arc<Self>,
        tasks: &Arc<Tasks>,
        asker: &Identity,
        new: NewTask,
    ) -> impl Future<Output = Result<Started>> + use<> {
        let (this, tasks, asker, project) = (self.clone(), tasks.clone(), asker.clone(), text_of(&new.message.parts));
        let started = tasks.start(NewTask { durable: true, timeout_ms: Some(TIMEOUT_MS), ..new });
        async move {
            let started = started.await?;
            let (id, by) = (started.task.id.clone(), Reporter::new(started.task.agent.clone()));
            tokio::spawn(crate::telemetry::within(started.task.traceparent.clone(), async move {
                let report = match this.advise(&asker, project, None).await {
                    Err(error) => Report::Finish(Err(error.message)),
                    Ok(advice) => {
                        let parts = vec![Part::text(advice.summary() + "\n"), Part::value(Json::of(&advice))];
                        let artifact = Artifact { name: Some("advice".to_owned()), parts, ..Artifact::default() };
                        let chunk = Some(Chunk { artifact, append: false, last: true, metadata: None });
                        Report::Update { state: Some(TaskState::Completed), message: None, chunk }
                    }
                };
                tasks.report(&id, by, report).await
            }));
            Ok(started)
        }
    }
}
