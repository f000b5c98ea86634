//! A client of any A2A agent, in whichever version and binding its card offers. It takes and gives 1.0's JSON.

mod grpc;

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use reqwest::{Method, RequestBuilder, Response, header};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use super::Outbound;
use crate::{
    model::{
        Code, Error, Result,
        a2a::{Binding, Card, Dialect, Interface, Operation, StreamEvent},
        excerpt,
        json::Json,
        limits, path_segment,
    },
    outbound,
};

const CARD_TIMEOUT: Duration = Duration::from_secs(15);

pub type Events = BoxStream<'static, Result<StreamEvent>>;

#[derive(Clone)]
pub struct Remote {
    outbound: Outbound,
    interface: Interface,
    token: Option<String>,
    pub streams: bool,
    /// Further headers for each request.
    passed: Vec<(&'static str, String)>,
}

/// The text of the card at `url`, which is the card's own URL or its agent's.
pub async fn fetch_card(outbound: &Outbound, url: &str) -> Result<String> {
    let known = |name| format!("{}/.well-known/{name}.json", url.trim_end_matches('/'));
    let places = if url.split('?').next().is_some_and(|path| path.ends_with(".json")) {
        vec![url.to_owned()]
    } else {
        vec![known("agent-card"), known("agent"), url.to_owned()]
    };
    for place in places {
        let request = outbound.request(Method::GET, &place)?.header("a2a-version", "1.0").timeout(CARD_TIMEOUT);
        let response = outbound.send(request).await?;
        if response.status().is_success() {
            return crate::model::text::decode(&outbound::read(response, limits::PROFILE_BYTES).await?, "the card");
        }
    }
    Err(Code::InvalidCommand.because("there is no agent card at that URL"))
}

impl Remote {
    pub fn new(outbound: Outbound, card: &Card) -> Result<Self> {
        Ok(Self { outbound, interface: card.interface()?, token: None, streams: card.streams(), passed: Vec::new() })
    }

    /// An agent on a router, where every agent streams.
    pub fn with_token(outbound: Outbound, interface: Interface, token: &str) -> Self {
        Self { outbound, interface, token: Some(token.to_owned()), streams: true, passed: Vec::new() }
    }

    /// The same agent, for calls that pass a caller's trace and extensions on.
    pub fn passing(&self, traceparent: Option<String>, extensions: Option<Vec<String>>) -> Self {
        let name = if self.interface.dialect == Dialect::Current { "a2a-extensions" } else { "x-a2a-extensions" };
        let passed = [("traceparent", traceparent), (name, extensions.map(|uris| uris.join(",")))];
        Self { passed: passed.into_iter().filter_map(|(name, value)| Some((name, value?))).collect(), ..self.clone() }
    }

    fn signed(&self, request: RequestBuilder) -> RequestBuilder {
        let version = if self.interface.dialect == Dialect::Current { "1.0" } else { "0.3" };
        let request = self.passed.iter().fold(request, |request, (name, value)| request.header(*name, value));
        self.token.iter().fold(request.header("a2a-version", version), RequestBuilder::bearer_auth)
    }

    pub async fn call<T: DeserializeOwned>(&self, operation: Operation, params: impl Serialize) -> Result<T> {
        self.open(operation, params)
            .await?
            .next()
            .await
            .unwrap_or_else(|| Err(invalid("it is empty")))
            .and_then(|answer| decode(answer.get()))
    }

    /// The events of an operation, of which there is one unless it streams.
    pub async fn events(&self, operation: Operation, params: impl Serialize) -> Result<Events> {
        Ok(self.open(operation, params).await?.map(|event| decode(event?.get())).boxed())
    }

    async fn open(&self, operation: Operation, params: impl Serialize) -> Result<BoxStream<'static, Result<Json>>> {
        #[derive(Serialize)]
        struct Addressed<'a, T> {
            #[serde(skip_serializing_if = "Option::is_none")]
            tenant: Option<&'a str>,
            #[serde(flatten)]
            params: T,
        }
        let Interface { binding, dialect, ref tenant, .. } = self.interface;
        let params = dialect.write_request(operation, Json::of(&Addressed { tenant: tenant.as_deref(), params }));
        if binding == Binding::Grpc {
            return grpc::call(self, operation, &params).await;
        }
        let response = self.outbound.send(self.request(operation, params)?).await?;
        let read = move |text: &str| unwrap(text, binding).map(|answer| dialect.read_answer(operation, answer));
        if response
            .headers()
            .get(header::CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
        {
            let body = http_body_util::Limited::new(reqwest::Body::from(response), 2 * limits::TASK_BYTES);
            let body = http_body_util::BodyExt::map_err(body, std::io::Error::other);
            let events = sse_stream::SseStream::new(body)
                .map_err(|error| Code::DeliveryUnknown.because(format!("the stream broke: {error}")));
            return Ok(events
                .try_filter_map(move |event| std::future::ready(event.data.as_deref().map(read).transpose()))
                .boxed());
        }
        Ok(futures_util::stream::iter([Ok(read(&text(response).await?)?)]).boxed())
    }

    fn request(&self, operation: Operation, params: Json) -> Result<RequestBuilder> {
        let Interface { url, binding, dialect, tenant } = &self.interface;
        let legacy = *dialect != Dialect::Current;
        let request = if *binding == Binding::JsonRpc {
            let call = format!(
                r#"{{"jsonrpc":"2.0","id":1,"method":"{}","params":{}}}"#,
                operation.name(legacy),
                params.get()
            );
            self.outbound.request(Method::POST, url)?.body(call)
        } else {
            let (verb, path) = operation.route();
            let mut query: serde_json::Map<_, _> =
                if path.starts_with("tasks") { decode(params.get())? } else { Default::default() };
            let [id, _] = ["id", "tenant"].map(|key| query.remove(key).unwrap_or(json!("")));
            let path = path.replace('*', &path_segment(id.as_str().unwrap_or_default()));
            let prefix = if legacy { Some("v1") } else { tenant.as_deref() };
            let url = [Some(url.trim_end_matches('/')), prefix, Some(&path)]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join("/");
            match verb {
                "GET" => self.outbound.request(Method::GET, &url)?.query(&query),
                _ if path.starts_with("tasks") => self.outbound.request(Method::POST, &url)?.body("{}"),
                _ => self.outbound.request(Method::POST, &url)?.body(params.get().to_owned()),
            }
        };
        let accept = if operation.streams() { "text/event-stream" } else { "application/json" };
        Ok(self.signed(request.header(header::CONTENT_TYPE, "application/json").header(header::ACCEPT, accept)))
    }
}

/// The body, if it is an answer or an A2A error.
async fn text(response: Response) -> Result<String> {
    let status = response.status();
    let text = String::from_utf8_lossy(&outbound::read(response, limits::TASK_BYTES).await?).into_owned();
    if status.is_success() || text.contains(r#""error""#) {
        return Ok(text);
    }
    Err(if status.is_server_error() { Code::DeliveryUnknown } else { Code::InvalidResponse }
        .because(format!("the agent answered {status}")))
}

fn unwrap(text: &str, binding: Binding) -> Result<Json> {
    #[derive(Deserialize)]
    struct Envelope {
        result: Option<Json>,
        error: Option<serde_json::Value>,
    }
    match decode(text)? {
        Envelope { error: Some(error), .. } => {
            let message = error["message"].as_str().map_or_else(|| error.to_string(), str::to_owned);
            let passing = matches!(error["code"].as_i64(), Some(502..=504));
            Err(if passing { Code::DeliveryUnknown } else { Code::InvalidResponse }.because(excerpt(&message, 1000)))
        }
        Envelope { result, .. } if binding == Binding::JsonRpc => result.ok_or_else(|| invalid("it has no result")),
        _ => decode(text),
    }
}

fn decode<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(invalid)
}

fn invalid(fault: impl std::fmt::Display) -> Error {
    Code::InvalidResponse.because(format!("the agent's answer is not valid A2A: {}", excerpt(&fault.to_string(), 300)))
}
