//! A message as its sender gives it, whichever command it came in.

use crate::{
    access::inspection::{Content, Visit},
    files,
    model::{
        DECISION_ADDRESS, DECISION_AGENT, Error, IdempotencyKey, Result, TopicName,
        command::{Direct, Resource, ResourceDeliver, TopicPublish},
        excerpt,
        frame::Undelivered,
        json::{self, Json, RawText},
        limits,
        live::MessageKind,
    },
    monitor,
};

/// The most of a name that an error repeats.
const NAME_CHARS: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Destination<'a> {
    Address(&'a str),
    Agent(&'a str),
    Topic(&'a TopicName),
}

/// Its parts are JSON, as they were written.
#[derive(Debug, Clone, Copy)]
pub enum Body<'a> {
    Text { text: &'a str, data: Option<&'a str> },
    Resource(&'a str),
}

#[derive(Debug, Clone, Copy)]
pub struct Message<'a> {
    /// That of its command, as JSON.
    pub id: Option<&'a str>,
    pub to: Destination<'a>,
    pub body: Body<'a>,
    pub is_durable: bool,
    pub key: Option<&'a IdempotencyKey>,
    pub traceparent: Option<&'a str>,
}

impl<'a> Destination<'a> {
    pub fn of(direct: &'a Direct) -> Result<Self> {
        match (&direct.to_address, &direct.to) {
            (Some(_), Some(_)) => Err(Error::field("to", "cannot come with a `toAddress`")),
            (Some(address), None) => Ok(Self::Address(address)),
            (None, Some(id)) => Ok(Self::Agent(id)),
            (None, None) => Err(Error::field("toAddress", "is missing, and so is `to`")),
        }
    }

    pub fn is_decision_agent(self) -> bool {
        matches!(self, Self::Address(DECISION_ADDRESS) | Self::Agent(DECISION_AGENT))
    }

    /// How an error with no `id` names one message to here.
    pub fn undelivered(self, from: Option<&str>) -> Undelivered {
        let name = |name| Some(excerpt(name, NAME_CHARS).to_owned());
        let one = Undelivered { from: from.and_then(name), count: 1, ..Undelivered::default() };
        match self {
            Self::Address(address) => Undelivered { to_address: name(address), ..one },
            Self::Agent(id) => Undelivered { to: name(id), ..one },
            Self::Topic(topic) => Undelivered { topic: Some(topic.clone()), ..one },
        }
    }
}

impl<'a> Message<'a> {
    pub fn direct(direct: &'a Direct, id: Option<&'a str>, traceparent: Option<&'a str>) -> Result<Self> {
        Ok(Self {
            id,
            to: Destination::of(direct)?,
            body: Body::Text { text: direct.text.get(), data: direct.data.as_ref().map(Json::get) },
            is_durable: direct.durable == Some(true),
            key: direct.idempotency_key.as_ref(),
            traceparent,
        })
    }

    pub fn resource(command: &'a ResourceDeliver, id: Option<&'a str>, traceparent: Option<&'a str>) -> Result<Self> {
        json::parse::<Resource>(command.resource.get(), "resource")?;
        Ok(Self {
            id,
            to: Destination::Agent(command.target.as_str()),
            body: Body::Resource(command.resource.get()),
            is_durable: command.durable == Some(true),
            key: command.idempotency_key.as_ref(),
            traceparent,
        })
    }

    pub fn publication(command: &'a TopicPublish, id: Option<&'a str>, traceparent: Option<&'a str>) -> Result<Self> {
        if command.durable == Some(true) {
            return Err(Error::field("durable", "topics are live only"));
        }
        let body = Body::Text { text: command.text.get(), data: command.data.as_ref().map(Json::get) };
        Ok(Self { id, to: Destination::Topic(&command.topic), body, is_durable: false, key: None, traceparent })
    }

    /// If its command has no `id`.
    pub fn is_answered_only_on_failure(&self) -> bool {
        !self.is_durable && !self.to.is_decision_agent() && self.kind() != MessageKind::Resource
    }

    pub fn kind(&self) -> MessageKind {
        match (self.to, self.body) {
            (Destination::Topic(_), _) => MessageKind::Topic,
            (_, Body::Text { .. }) => MessageKind::Direct,
            (_, Body::Resource(_)) => MessageKind::Resource,
        }
    }
}

impl<'a> Body<'a> {
    /// Its fields in the recipient's frame, up to the frame's end.
    pub fn pieces(self) -> [&'a str; 5] {
        match self {
            Self::Text { text, data: Some(data) } => [r#""text":"#, text, r#","data":"#, data, "}"],
            Self::Text { text, data: None } => [r#""text":"#, text, "", "", "}"],
            Self::Resource(resource) => [r#""resource":"#, resource, "", "", "}"],
        }
    }

    /// Whether it has a file's URL. That is noted in the store before it is sent, so it cannot go out at once.
    #[inline]
    pub fn names_a_file(self) -> bool {
        match self {
            Self::Text { text, data } => files::is_named_in(text) || data.is_some_and(files::is_named_in),
            Self::Resource(resource) => files::is_named_in(resource),
        }
    }

    /// As the chat shows it.
    pub(super) fn preview(self) -> monitor::Content {
        let start = |text| monitor::Content::text(&json::start_of_text(text, limits::STATE_TEXT_CHARS));
        match self {
            Self::Text { text, .. } => start(text),
            Self::Resource(resource) => {
                let Ok(Resource { name, content, .. }) = json::parse(resource, "") else { return Default::default() };
                let content = content.get();
                let shown = if content.starts_with('"') { start(content) } else { monitor::Content::text(content) };
                monitor::Content { name: name.map(|name| excerpt(&name, limits::NAME_CHARS).to_owned()), ..shown }
            }
        }
    }
}

/// A body that inspection may change.
pub(super) enum OwnedBody {
    Text { text: RawText<'static>, data: Option<Json> },
    Resource(Json),
}

impl OwnedBody {
    pub fn of(body: Body) -> Result<Self> {
        Ok(match body {
            Body::Text { text, data } => Self::Text {
                text: json::parse::<RawText>(text, "text")?.into_owned(),
                data: data.map(|it| json::parse(it, "data")).transpose()?,
            },
            Body::Resource(resource) => Self::Resource(json::parse(resource, "resource")?),
        })
    }

    pub fn as_body(&self) -> Body<'_> {
        match self {
            Self::Text { text, data } => Body::Text { text: text.get(), data: data.as_ref().map(Json::get) },
            Self::Resource(resource) => Body::Resource(resource.get()),
        }
    }
}

impl Content for OwnedBody {
    fn visit(&mut self, visit: Visit) {
        match self {
            Self::Text { text, data } => {
                let mut json = Json::from(text.clone().into_json());
                (&mut json, data).visit(visit);
                *text = RawText::new(json.into()).expect("inspection leaves a string a string");
            }
            Self::Resource(resource) => resource.visit(visit),
        }
    }
}
