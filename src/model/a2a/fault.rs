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

impl Code {
    pub fn in_a2a(self) -> Fault {
        let (invalid, missing, precondition) = (("INVALID_ARGUMENT", 3), ("NOT_FOUND", 5), ("FAILED_PRECONDITION", 9));
        let (rpc, http, status, reason) = match self {
            Self::InvalidJson => (-32700, 400, invalid, "JSON_PARSE"),
            Self::InvalidRequest => (-32600, 400, invalid, "INVALID_REQUEST"),
            Self::UnknownCommand => (-32601, 404, ("UNIMPLEMENTED", 12), "METHOD_NOT_FOUND"),
            Self::InvalidCommand | Self::AmbiguousTask | Self::StaleAttempt => (-32602, 400, invalid, "INVALID_PARAMS"),
            Self::UnknownTask => (-32001, 404, missing, "TASK_NOT_FOUND"),
            Self::NotCancelable => (-32002, 400, precondition, "TASK_NOT_CANCELABLE"),
            Self::TaskEnded => (-32004, 400, precondition, "UNSUPPORTED_OPERATION"),
            Self::UnsupportedContent => (-32005, 400, invalid, "CONTENT_TYPE_NOT_SUPPORTED"),
            Self::InvalidResponse => (-32006, 500, ("INTERNAL", 13), "INVALID_AGENT_RESPONSE"),
            Self::UnsupportedVersion => (-32009, 400, precondition, "VERSION_NOT_SUPPORTED"),
            Self::Unauthorized => (-32000, 401, ("UNAUTHENTICATED", 16), "UNAUTHENTICATED"),
            Self::Forbidden => (-32000, 403, ("PERMISSION_DENIED", 7), "PERMISSION_DENIED"),
            Self::Blocked => (-32000, 403, ("PERMISSION_DENIED", 7), "BLOCKED"),
            Self::UnknownAgent | Self::UnknownAddress | Self::UnknownMessage => {
                (-32000, 404, missing, "AGENT_NOT_FOUND")
            }
            Self::NotFound => (-32000, 404, missing, "NOT_FOUND"),
            Self::AlreadyExists => (-32000, 409, ("ALREADY_EXISTS", 6), "ALREADY_EXISTS"),
            Self::TooLarge => (-32600, 413, ("RESOURCE_EXHAUSTED", 8), "TOO_LARGE"),
            Self::QuotaExceeded => (-32000, 429, ("RESOURCE_EXHAUSTED", 8), "QUOTA_EXCEEDED"),
            Self::RecipientBusy => (-32000, 429, ("RESOURCE_EXHAUSTED", 8), "BUSY"),
            Self::AgentOffline => (-32603, 503, ("UNAVAILABLE", 14), "AGENT_OFFLINE"),
            Self::DeliveryUnknown | Self::Unavailable => (-32603, 503, ("UNAVAILABLE", 14), "UNAVAILABLE"),
        };
        Fault { rpc, http, status, reason }
    }
}
