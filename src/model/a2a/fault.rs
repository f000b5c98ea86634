//! Our errors as A2A names them, in each of its bindings.

use crate::model::Code;

pub struct Fault {
    pub rpc: i32,
    pub http: u16,
    /// The name and the number of its gRPC status.
    pub status: (&'static str, i32),
    pub reason: &'static str,
}

pub const DOMAIN: &str = "a2a-protocol.org";

impl Fault {
    pub fn of(code: Code) -> Self {
        let (invalid, missing, precondition) = (("INVALID_ARGUMENT", 3), ("NOT_FOUND", 5), ("FAILED_PRECONDITION", 9));
        let (rpc, http, status, reason) = match code {
            Code::InvalidJson => (-32700, 400, invalid, "JSON_PARSE"),
            Code::InvalidRequest => (-32600, 400, invalid, "INVALID_REQUEST"),
            Code::UnknownCommand => (-32601, 404, ("UNIMPLEMENTED", 12), "METHOD_NOT_FOUND"),
            Code::InvalidCommand | Code::AmbiguousTask | Code::StaleAttempt => (-32602, 400, invalid, "INVALID_PARAMS"),
            Code::UnknownTask => (-32001, 404, missing, "TASK_NOT_FOUND"),
            Code::NotCancelable => (-32002, 400, precondition, "TASK_NOT_CANCELABLE"),
            Code::TaskEnded => (-32004, 400, precondition, "UNSUPPORTED_OPERATION"),
            Code::UnsupportedContent => (-32005, 400, invalid, "CONTENT_TYPE_NOT_SUPPORTED"),
            Code::InvalidResponse => (-32006, 500, ("INTERNAL", 13), "INVALID_AGENT_RESPONSE"),
            Code::UnsupportedVersion => (-32009, 400, precondition, "VERSION_NOT_SUPPORTED"),
            Code::Unauthorized => (-32000, 401, ("UNAUTHENTICATED", 16), "UNAUTHENTICATED"),
            Code::Forbidden => (-32000, 403, ("PERMISSION_DENIED", 7), "PERMISSION_DENIED"),
            Code::Blocked => (-32000, 403, ("PERMISSION_DENIED", 7), "BLOCKED"),
            Code::UnknownAgent | Code::UnknownAddress | Code::UnknownMessage => {
                (-32000, 404, missing, "AGENT_NOT_FOUND")
            }
            Code::NotFound => (-32000, 404, missing, "NOT_FOUND"),
            Code::AlreadyExists => (-32000, 409, ("ALREADY_EXISTS", 6), "ALREADY_EXISTS"),
            Code::TooLarge => (-32600, 413, ("RESOURCE_EXHAUSTED", 8), "TOO_LARGE"),
            Code::QuotaExceeded => (-32000, 429, ("RESOURCE_EXHAUSTED", 8), "QUOTA_EXCEEDED"),
            Code::RecipientBusy => (-32000, 429, ("RESOURCE_EXHAUSTED", 8), "BUSY"),
            Code::AgentOffline => (-32603, 503, ("UNAVAILABLE", 14), "AGENT_OFFLINE"),
            Code::DeliveryUnknown | Code::Unavailable => (-32603, 503, ("UNAVAILABLE", 14), "UNAVAILABLE"),
        };
        Fault { rpc, http, status, reason }
    }
}
