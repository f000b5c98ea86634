//! The W3C `traceparent` that any command may carry.

/// A well-formed W3C `traceparent`. As that standard asks, any other value is ignored.
pub fn traceparent(json: Option<&str>) -> Option<&str> {
    json?.strip_prefix('"')?.strip_suffix('"').filter(|text| is_traceparent(text))
}

pub fn trace_id_of(traceparent: Option<&str>) -> Option<String> {
    traceparent?.split('-').nth(1).map(str::to_owned)
}

pub fn is_traceparent(text: &str) -> bool {
    let hex = |field: &str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    text.split('-').map(str::len).eq([2, 32, 16, 2])
        && text.split('-').all(hex)
        && !text.starts_with("ff")
        && text.split('-').skip(1).take(2).all(|id| id.contains(|digit| digit != '0'))
}
