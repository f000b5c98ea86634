//! How a card departs from the specification of its own version, where that does not keep it from being understood.

use serde_json::Value;

use crate::model::excerpt;

const MOST_FAULTS: usize = 100;
const SCHEMES: [&str; 5] = [
    "apiKeySecurityScheme",
    "httpAuthSecurityScheme",
    "oauth2SecurityScheme",
    "openIdConnectSecurityScheme",
    "mtlsSecurityScheme",
];

#[derive(Default)]
struct Faults(Vec<String>);

impl Faults {
    fn add(&mut self, path: &str, fault: &str) {
        self.0.push(format!("`{}` {fault}", excerpt(path, 200)));
    }

    /// 1.0 is protobuf, in which what is empty is missing.
    fn require(&mut self, object: &Value, within: &str, fields: &[&str], current: bool) {
        for field in fields {
            match &object[field] {
                Value::Null => self.add(&format!("{within}{field}"), "is missing"),
                value if current && (value == "" || value.as_array().is_some_and(Vec::is_empty)) => {
                    self.add(&format!("{within}{field}"), "is empty")
                }
                _ => {}
            }
        }
    }

    fn transport(&mut self, path: &str, name: &Value) {
        let is_standard = |name: &str| ["JSONRPC", "HTTP+JSON", "GRPC"].contains(&name) || name.contains(':');
        if let Some(name) = name.as_str().filter(|name| !is_standard(name)) {
            self.add(path, &format!("is `{}`, and not JSONRPC, HTTP+JSON or GRPC", excerpt(name, 50)));
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = (usize, &Value)> {
    list.as_array().into_iter().flatten().enumerate()
}

pub fn card_faults(text: &str) -> Vec<String> {
    let (card, mut faults) = (serde_json::from_str::<Value>(text).unwrap_or_default(), Faults::default());
    let current = !card["supportedInterfaces"].is_null();
    let always = ["description", "version", "capabilities", "defaultInputModes", "defaultOutputModes", "skills"];
    faults.require(&card, "", &always, current);
    let own: &[_] = if current { &["supportedInterfaces"] } else { &["url", "protocolVersion"] };
    faults.require(&card, "", own, current);
    for field in ["version", "protocolVersion"].into_iter().filter(|field| card[field].is_number()) {
        faults.add(field, "is a number, and should be text");
    }
    if !current && card["protocolVersion"].as_str().is_some_and(|version| !version.starts_with("0.")) {
        faults.add("protocolVersion", "is not 0.x, but the card has 0.3's shape, so it is called as 0.3");
    }
    faults.transport("preferredTransport", &card["preferredTransport"]);
    for (index, interface) in items(&card["supportedInterfaces"]) {
        let within = format!("supportedInterfaces[{index}].");
        faults.require(interface, &within, &["url", "protocolBinding", "protocolVersion"], true);
        faults.transport(&format!("{within}protocolBinding"), &interface["protocolBinding"]);
    }
    for (index, interface) in items(&card["additionalInterfaces"]) {
        let within = format!("additionalInterfaces[{index}].");
        faults.require(interface, &within, &["url", "transport"], false);
        faults.transport(&format!("{within}transport"), &interface["transport"]);
    }
    if card["provider"].is_object() {
        faults.require(&card["provider"], "provider.", &["organization", "url"], current);
    }
    for (name, scheme) in card["securitySchemes"].as_object().into_iter().flatten() {
        let path = format!("securitySchemes.{name}");
        if current && SCHEMES.iter().all(|kind| scheme[kind].is_null()) {
            faults.add(&path, "is not in 1.0's shape, such as {\"httpAuthSecurityScheme\": …}");
        } else if !current {
            faults.require(scheme, &format!("{path}."), &["type"], false);
        }
    }
    let mut ids = foldhash::HashSet::default();
    for (index, skill) in items(&card["skills"]) {
        faults.require(skill, &format!("skills[{index}]."), &["id", "name", "description", "tags"], current);
        if skill["id"].as_str().is_some_and(|id| !ids.insert(id)) {
            faults.add(&format!("skills[{index}].id"), "is that of an earlier skill");
        }
    }
    let more = faults.0.drain(MOST_FAULTS.min(faults.0.len())..).count();
    faults.0.extend((more > 0).then(|| format!("and {more} more faults")));
    faults.0
}
