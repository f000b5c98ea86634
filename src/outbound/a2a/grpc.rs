//! A2A over gRPC, through the same guarded HTTP client as the other bindings.

use a2a_pb::protojson as pb;
use futures_util::{StreamExt, stream::BoxStream};
use http_body_util::BodyExt;
use serde::{Serialize, de::DeserializeOwned};
use tonic::{Status, body::Body, codegen::http};

use super::{Remote, decode, invalid};
use crate::model::{
    Code, Error, Result,
    a2a::{GRPC_SERVICE, Operation},
    json::Json,
    limits,
};

type Answers = BoxStream<'static, Result<Json>>;

pub async fn call(remote: &Remote, operation: Operation, params: &Json) -> Result<Answers> {
    let url = remote.outbound.check(&remote.interface.url)?.origin().ascii_serialization()
        + GRPC_SERVICE
        + operation.name(false);
    match operation {
        Operation::Send => exchange::<pb::SendMessageRequest, pb::SendMessageResponse>(remote, url, params).await,
        Operation::Stream => exchange::<pb::SendMessageRequest, pb::StreamResponse>(remote, url, params).await,
        Operation::Subscribe => exchange::<pb::SubscribeToTaskRequest, pb::StreamResponse>(remote, url, params).await,
        Operation::Get => exchange::<pb::GetTaskRequest, pb::Task>(remote, url, params).await,
        Operation::Cancel => exchange::<pb::CancelTaskRequest, pb::Task>(remote, url, params).await,
        Operation::List => exchange::<pb::ListTasksRequest, pb::ListTasksResponse>(remote, url, params).await,
        _ => Err(Code::UnknownCommand.because("this client has no such gRPC call")),
    }
}

/// On the wire, an answer is a stream of one.
async fn exchange<Q, A>(remote: &Remote, url: String, params: &Json) -> Result<Answers>
where
    Q: prost::Message + DeserializeOwned + 'static,
    A: prost::Message + Default + Serialize + 'static,
{
    let transport = tower::service_fn(|request: http::Request<Body>| async {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map_err(invalid)?.to_bytes();
        let request = remote.signed(remote.outbound.client().grpc_request(&url)?.headers(head.headers));
        remote.outbound.send(request.body(body)).await.map(http::Response::from)
    });
    let mut client = tonic::client::Grpc::new(transport).max_decoding_message_size(limits::TASK_BYTES);
    let (request, path) = (tonic::Request::new(decode::<Q>(params.get())?), http::uri::PathAndQuery::from_static("/"));
    let answers =
        client.server_streaming(request, path, tonic_prost::ProstCodec::<Q, A>::default()).await.map_err(failure)?;
    Ok(answers.into_inner().map(|answer| Json::try_of(&answer.map_err(failure)?).map_err(invalid)).boxed())
}

fn failure(status: Status) -> Error {
    let ours = std::error::Error::source(&status).and_then(|cause| cause.downcast_ref::<Error>());
    let passing = status.code() == tonic::Code::Unavailable || std::error::Error::source(&status).is_some();
    ours.cloned().unwrap_or_else(|| {
        if passing { Code::DeliveryUnknown } else { Code::InvalidResponse }.because(status.message())
    })
}
