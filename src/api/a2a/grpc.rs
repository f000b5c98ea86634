//! The gRPC binding. The agent is the request's `tenant`.

use std::{collections::HashMap, sync::Arc};

use a2a_pb::protojson as pb;
use axum::{
    body::Body,
    extract::{Path, Request, State},
    response::Response,
};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tonic::Status;
use tonic_types::{ErrorDetails, StatusExt};

use super::{
    document::Document,
    operations::{Answer, Call},
};
use crate::{
    api::{Api, http::Caller, refusal::HttpResult},
    model::{
        Code, Error, Result,
        a2a::{DOMAIN, Dialect, Fault, Operation},
        json::{self, Json},
        limits,
    },
};

fn status(error: Error) -> Status {
    crate::telemetry::METRICS.error(error.code, 1);
    let fault = Fault::of(error.code);
    let mut details = ErrorDetails::with_error_info(fault.reason, DOMAIN, HashMap::new());
    if let Some(ms) = error.retry_after_ms {
        details.set_retry_info(Some(std::time::Duration::from_millis(ms.into())));
    }
    Status::with_error_details(fault.status.1.into(), error.message, details)
}

pub async fn serve(
    State(api): State<Arc<Api>>,
    Path(method): Path<String>,
    caller: HttpResult<Caller>,
    request: Request,
) -> Response {
    let Some((operation, false)) = Operation::named(&method) else {
        return Status::unimplemented("A2A has no such method").into_http();
    };
    let who = match caller.map_err(|refused| refused.0).and_then(Caller::required) {
        Ok(who) => who,
        Err(error) => return status(error).into_http(),
    };
    let (head, body) = request.into_parts();
    let request = Request::from_parts(head.clone(), body);
    let perform = move |params: Json| {
        let (api, who, head) = (api.clone(), who.clone(), head.clone());
        async move {
            #[derive(Deserialize)]
            struct Addressed {
                tenant: Option<String>,
            }
            let agent = json::parse::<Addressed>(params.get(), "")?
                .tenant
                .unwrap_or_else(|| api.settings.default_agent.to_string());
            Call::new(api, who, &agent, &head, Dialect::Current)?.perform(operation, params).await
        }
    };
    macro_rules! exchange {
        ($($operation:ident: $request:ident -> $answer:ty,)*) => {
            match operation {
                $(Operation::$operation => exchange::<pb::$request, $answer, _>(request, perform).await,)*
            }
        };
    }
    exchange! {
        Send: SendMessageRequest -> pb::SendMessageResponse,
        Stream: SendMessageRequest -> pb::StreamResponse,
        Get: GetTaskRequest -> pb::Task,
        List: ListTasksRequest -> pb::ListTasksResponse,
        Cancel: CancelTaskRequest -> pb::Task,
        Subscribe: SubscribeToTaskRequest -> pb::StreamResponse,
        CreateHook: TaskPushNotificationConfig -> pb::TaskPushNotificationConfig,
        GetHook: GetTaskPushNotificationConfigRequest -> pb::TaskPushNotificationConfig,
        ListHooks: ListTaskPushNotificationConfigsRequest -> pb::ListTaskPushNotificationConfigsResponse,
        DeleteHook: DeleteTaskPushNotificationConfigRequest -> pbjson_types::Empty,
        Card: GetExtendedAgentCardRequest -> pb::AgentCard,
    }
}

/// On the wire, an answer is a stream of one, so this serves both kinds of method.
async fn exchange<Q, A, F>(request: Request, perform: impl Fn(Json) -> F + Clone + Send + 'static) -> Response
where
    Q: prost::Message + Default + Serialize + 'static,
    A: prost::Message + DeserializeOwned + 'static,
    F: Future<Output = Result<Answer>> + Send,
{
    let service = tower::service_fn(move |request: tonic::Request<Q>| {
        let perform = perform.clone();
        async move {
            let params = Json::try_of(request.get_ref())
                .map_err(|fault| status(Code::InvalidCommand.because(fault.to_string())))?;
            let answers = match perform(params).await.map_err(status)? {
                Answer::One(answer) => stream::iter([Ok(answer)]).boxed(),
                Answer::Stream(events) => events,
            };
            let unfit =
                |fault| Code::InvalidResponse.because(format!("the agent's answer does not fit protobuf: {fault}"));
            let encode = move |answer: Result<Document>| async move {
                let (text, _charge) = answer?.whole().await?;
                serde_json::from_str::<A>(&text).map_err(unfit)
            };
            Ok::<_, Status>(tonic::Response::new(answers.then(encode).map(|answer| answer.map_err(status)).boxed()))
        }
    });
    let mut server = tonic::server::Grpc::new(tonic_prost::ProstCodec::<A, Q>::default())
        .max_decoding_message_size(limits::FRAME_BYTES);
    server.server_streaming(service, request).await.map(Body::new)
}
