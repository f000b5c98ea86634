//! Translates between A2A 1.0's JSON and 0.3's two dialects.
//!
//! Only the fields that differ are touched, so users' data stays as it was written. Whatever is malformed is left
//! for 1.0's parser to name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Operation, TaskState};
use crate::model::json::Json;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dialect {
    #[serde(rename = "1.0")]
    Current,
    #[serde(rename = "0.3-jsonrpc")]
    LegacyRpc,
    #[serde(rename = "0.3-http")]
    LegacyHttp,
}

/// Each kind of event: its key in 1.0, and its `kind` in 0.3's JSON-RPC.
const EVENTS: [(&str, &str); 4] = [
    ("task", "task"),
    ("message", "message"),
    ("statusUpdate", "status-update"),
    ("artifactUpdate", "artifact-update"),
];
/// 0.3's data parts must be objects. This key in a part's metadata marks another value, wrapped as the official SDKs do.
const WRAPPED: &str = "data_part_compat";

impl Dialect {
    pub fn read_request(self, operation: Operation, json: Json) -> Json {
        self.translate(true, json, |way, request| way.request(operation, request))
    }

    pub fn write_request(self, operation: Operation, json: Json) -> Json {
        self.translate(false, json, |way, request| way.request(operation, request))
    }

    pub fn read_answer(self, operation: Operation, json: Json) -> Json {
        self.translate(true, json, |way, answer| way.answer(operation, answer))
    }

    pub fn write_answer(self, operation: Operation, json: Json) -> Json {
        let json = self.translate(false, json, |way, answer| way.answer(operation, answer));
        match (self, operation) {
            (Self::LegacyRpc, Operation::ListHooks) => {
                Object::of(&json).and_then(|mut page| page.take("configs")).unwrap_or(json)
            }
            (Self::LegacyRpc, Operation::DeleteHook) => Json::of(&()),
            _ => json,
        }
    }

    pub fn write_part(self, json: Json) -> Json {
        self.translate(false, json, Way::part)
    }

    pub fn write_message(self, json: Json) -> Json {
        self.translate(false, json, Way::message)
    }

    fn translate(self, up: bool, json: Json, change: impl FnOnce(Way, &mut Object)) -> Json {
        if self == Self::Current {
            return json;
        }
        Object::edited(json, |object| change(Way { rpc: self == Self::LegacyRpc, up }, object))
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Object(BTreeMap<String, Json>);

impl Object {
    fn of(json: &Json) -> Option<Self> {
        serde_json::from_str(json.get()).ok()
    }

    fn edited(json: Json, change: impl FnOnce(&mut Self)) -> Json {
        let Some(mut object) = Self::of(&json) else { return json };
        change(&mut object);
        Json::of(&object)
    }

    fn take(&mut self, key: &str) -> Option<Json> {
        self.0.remove(key).filter(|value| value.get() != "null")
    }

    fn take_object(&mut self, key: &str) -> Option<Self> {
        Self::of(&self.take(key)?)
    }

    fn text(&self, key: &str) -> Option<String> {
        self.0.get(key)?.as_text()
    }

    fn set(&mut self, key: &str, value: impl Serialize) {
        self.0.insert(key.to_owned(), Json::of(&value));
    }

    fn put(&mut self, key: &str, value: Option<Json>) {
        self.0.extend(value.map(|value| (key.to_owned(), value)));
    }

    fn edit(&mut self, key: &str, change: impl FnOnce(&mut Self)) {
        let value = self.take(key).map(|value| Self::edited(value, change));
        self.put(key, value);
    }

    fn edit_each(&mut self, key: &str, change: impl Fn(&mut Self)) {
        if let Some(mut list) = self.0.get(key).and_then(|list| serde_json::from_str::<Vec<Self>>(list.get()).ok()) {
            list.iter_mut().for_each(change);
            self.set(key, list);
        }
    }
}

#[derive(Clone, Copy)]
struct Way {
    /// Whether the other side is 0.3's JSON-RPC, rather than its HTTP+JSON.
    rpc: bool,
    /// Whether towards 1.0.
    up: bool,
}

impl Way {
    fn rename(self, object: &mut Object, current: &str, legacy: &str) {
        let (from, to) = if self.up { (legacy, current) } else { (current, legacy) };
        let value = object.take(from);
        object.put(to, value);
    }

    fn tag(self, object: &mut Object, kind: &str) {
        if self.rpc && !self.up { object.set("kind", kind) } else { _ = object.take("kind") }
    }

    /// JSON-RPC says `input-required` for `TASK_STATE_INPUT_REQUIRED`.
    fn respell(self, object: &mut Object, key: &str, prefix: &str) {
        let Some(name) = object.text(key) else { return };
        let name = match (self.rpc, self.up) {
            (true, true) => format!("{prefix}{}", name.to_uppercase().replace('-', "_")),
            (true, false) => name.trim_start_matches(prefix).to_lowercase().replace('_', "-"),
            (false, true) => name.replace("CANCELLED", "CANCELED"),
            (false, false) => name.replace("CANCELED", "CANCELLED"),
        };
        object.set(key, name);
    }

    fn part(self, part: &mut Object) {
        let [raw, url] = if self.rpc { ["bytes", "uri"] } else { ["fileWithBytes", "fileWithUri"] };
        let fields = [("raw", raw), ("url", url), ("filename", "name"), ("mediaType", "mimeType")];
        if self.up {
            let mut file = part.take_object("file").unwrap_or_default();
            fields.into_iter().for_each(|(current, legacy)| part.put(current, file.take(legacy)));
            let mut wrappings = usize::from(!self.rpc);
            part.edit("metadata", |metadata| wrappings += usize::from(metadata.take(WRAPPED).is_some()));
            for key in ["data", "value"].into_iter().skip(self.rpc.into()).take(wrappings) {
                let inner = part.take_object("data").and_then(|mut data| data.0.remove(key));
                part.put("data", inner);
            }
            return self.tag(part, "");
        }
        let mut file = Object::default();
        fields.into_iter().for_each(|(current, legacy)| file.put(legacy, part.take(current)));
        if let Some(mut data) = part.0.remove("data") {
            if !data.get().starts_with('{') {
                data = Json::of(&BTreeMap::from([("value", data)]));
                let mut metadata = part.take_object("metadata").unwrap_or_default();
                metadata.set(WRAPPED, true);
                part.set("metadata", metadata);
            }
            if self.rpc { part.set("data", data) } else { part.set("data", BTreeMap::from([("data", data)])) }
        } else if !part.0.contains_key("text") {
            part.set("file", file);
        }
        let kind = ["text", "data", "file"].into_iter().find(|kind| part.0.contains_key(*kind));
        self.tag(part, kind.unwrap_or_default());
    }

    fn message(self, message: &mut Object) {
        if !self.rpc {
            self.rename(message, "parts", "content");
        }
        ["parts", "content"].into_iter().for_each(|key| message.edit_each(key, |part| self.part(part)));
        self.respell(message, "role", "ROLE_");
        self.tag(message, "message");
    }

    /// A task, or an update of one: they have these fields in common.
    fn task(self, task: &mut Object, kind: &str) {
        let artifact = |artifact: &mut Object| artifact.edit_each("parts", |part| self.part(part));
        let mut is_settled = false;
        task.edit("status", |status| {
            is_settled =
                status.text("state").and_then(|state| TaskState::named(&state)).is_some_and(TaskState::is_settled);
            self.respell(status, "state", "TASK_STATE_");
            status.edit("message", |message| self.message(message));
        });
        if kind == "status-update" && !self.up {
            task.set("final", is_settled);
        }
        task.edit("artifact", artifact);
        task.edit_each("artifacts", artifact);
        task.edit_each("history", |message| self.message(message));
        self.tag(task, kind);
    }

    fn event(self, event: &mut Object) {
        if self.rpc && self.up {
            let kind = event.text("kind");
            let Some((key, _)) = EVENTS.into_iter().find(|(_, known)| Some(*known) == kind.as_deref()) else { return };
            let inner = std::mem::take(event);
            event.set(key, inner);
        }
        for (key, kind) in EVENTS {
            event.edit(key, |inner| if key == "message" { self.message(inner) } else { self.task(inner, kind) });
        }
        if self.rpc && !self.up {
            *event = EVENTS.into_iter().find_map(|(key, _)| event.take_object(key)).unwrap_or_default();
        }
    }

    fn hook(self, hook: &mut Object) {
        hook.edit("authentication", |authentication| {
            if self.up {
                let schemes = authentication
                    .take("schemes")
                    .and_then(|schemes| serde_json::from_str::<Vec<Json>>(schemes.get()).ok());
                authentication.put("scheme", schemes.and_then(|schemes| schemes.into_iter().next()));
            } else if let Some(scheme) = authentication.take("scheme") {
                authentication.set("schemes", [scheme]);
            }
        });
    }

    /// In 0.3 a config stands inside an object that names its task.
    fn task_hook(self, outer: &mut Object) {
        if self.up {
            let mut wrapped = outer.take_object("config");
            let mut hook = wrapped.as_mut().unwrap_or(outer).take_object("pushNotificationConfig").unwrap_or_default();
            hook.put("taskId", outer.take("taskId"));
            hook.put("id", outer.take("configId"));
            *outer = hook;
            return self.hook(outer);
        }
        let mut hook = std::mem::take(outer);
        let (task, id) = (
            hook.take("taskId").and_then(|task| task.as_text()).unwrap_or_default(),
            hook.text("id").unwrap_or_default(),
        );
        if self.rpc {
            outer.set("taskId", task)
        } else {
            outer.set("name", format!("tasks/{task}/pushNotificationConfigs/{id}"))
        }
        self.hook(&mut hook);
        outer.set("pushNotificationConfig", hook);
    }

    fn request(self, operation: Operation, request: &mut Object) {
        match operation {
            Operation::Send | Operation::Stream => {
                request.edit("message", |message| self.message(message));
                request.edit("configuration", |configuration| self.configuration(configuration));
            }
            Operation::CreateHook => self.task_hook(request),
            Operation::GetHook | Operation::ListHooks | Operation::DeleteHook if self.rpc => {
                self.rename(request, "taskId", "id");
                self.rename(request, "id", "pushNotificationConfigId");
            }
            _ => {}
        }
    }

    fn configuration(self, configuration: &mut Object) {
        let legacy = if self.rpc { "pushNotificationConfig" } else { "pushNotification" };
        self.rename(configuration, "taskPushNotificationConfig", legacy);
        configuration.edit(if self.up { "taskPushNotificationConfig" } else { legacy }, |hook| self.hook(hook));
        let (from, to) = if self.up { ("blocking", "returnImmediately") } else { ("returnImmediately", "blocking") };
        // ProtoJSON leaves `blocking: false` out.
        let given = configuration.take(from).map_or(self.up && self.rpc, |flag| flag.get() == "true");
        configuration.set(to, !given);
    }

    fn answer(self, operation: Operation, answer: &mut Object) {
        match operation {
            Operation::Send | Operation::Stream | Operation::Subscribe => self.event(answer),
            Operation::Get | Operation::Cancel => self.task(answer, "task"),
            Operation::List => answer.edit_each("tasks", |task| self.task(task, "task")),
            Operation::CreateHook | Operation::GetHook => self.task_hook(answer),
            Operation::ListHooks => answer.edit_each("configs", |hook| self.task_hook(hook)),
            Operation::DeleteHook | Operation::Card => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn an_event_is_the_same_after_a_round_trip_through_either_dialect() {
        let parts = r#"[{"text":"ñ"},{"raw":"AA==","filename":"a","mediaType":"x/y"},{"url":"u"},{"data":{"n":123456789012345678901234567890}},
            {"data":[1],"metadata":{"m":1}}]"#;
        let message = format!(r#"{{"messageId":"m","role":"ROLE_AGENT","parts":{parts}}}"#);
        let task = format!(
            r#"{{"task":{{"id":"t","status":{{"state":"TASK_STATE_CANCELED","message":{message}}},"artifacts":[{{"parts":{parts}}}]}}}}"#
        );
        let value = |json: &Json| serde_json::from_str::<Value>(json.get()).unwrap();
        let task: Json = serde_json::from_str(&task).unwrap();
        let expected = [
            (
                Dialect::LegacyRpc,
                "/status/state",
                json!("canceled"),
                "/artifacts/0/parts/2",
                json!({"kind": "file", "file": {"uri": "u"}}),
            ),
            (
                Dialect::LegacyHttp,
                "/task/status/state",
                json!("TASK_STATE_CANCELLED"),
                "/task/status/message/content/2",
                json!({"file": {"fileWithUri": "u"}}),
            ),
        ];
        for (dialect, state_at, state, part_at, part) in expected {
            let legacy = dialect.write_answer(Operation::Send, task.clone());
            assert_eq!(
                (value(&legacy).pointer(state_at), value(&legacy).pointer(part_at)),
                (Some(&state), Some(&part))
            );
            let back = dialect.read_answer(Operation::Send, legacy);
            assert!(back.get().contains("123456789012345678901234567890"));
            assert_eq!(value(&back), value(&task));
        }
    }
}
