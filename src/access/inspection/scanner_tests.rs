use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::{
    access::inspection::{InspectionScope, Inspector},
    model::json::Json,
};

const RULES: &str = r"rules:
- {detect: credentials, action: redact}
- {detect: cards, action: redact}
- {detect: emails, action: redact}
- {name: ticket, pattern: 'TCK-\d{4}', action: redact}";

fn with_sieve(test: impl FnOnce(&mut Scanner)) {
    let (inspector, agent) = (Inspector::parse(RULES).unwrap(), "a".parse().unwrap());
    test(&mut inspector.scanner(InspectionScope { answer_from: Some(&agent), ..InspectionScope::default() }));
}

fn sifted(scanner: &mut Scanner, text: &str) -> String {
    let mut text = text.to_owned();
    scanner.scan(&mut text);
    text
}

/// One of each form, with the name of its rule. They are put together here, so that no scanner takes them for real.
fn samples() -> Vec<(String, &'static str)> {
    let filler = |length: usize| "A1b2C3d4E5".chars().cycle().take(length).collect::<String>();
    let prefixed = [
        ("ghp_", 36),
        ("github_pat_", 82),
        ("glpat-", 20),
        ("sk-", 48),
        ("xoxb-", 40),
        ("sk_live_", 24),
        ("AIza", 35),
        ("hf_", 34),
        ("npm_", 36),
        ("Bearer ", 40),
        ("password=", 9),
        ("Authorization: Basic ", 20),
    ];
    let key = "PRIVATE KEY-----";
    let credentials = prefixed.map(|(start, length)| format!("{start}{}", filler(length))).into_iter().chain([
        format!("AKIA{}", filler(16).to_uppercase()),
        crate::model::user::random_token("a2a_"),
        format!("eyJ{}.eyJ{}.{}", filler(30), filler(900), filler(340)),
        format!("-----BEGIN RSA {key}\n{}\n-----END RSA {key}", filler(3200)),
        "://root:hunter2@".to_owned(),
    ]);
    let others = [
        ("4111 1111 1111 1111", "cards"),
        ("5555-5555-5555-4444", "cards"),
        ("378282246310005", "cards"),
        ("3782 822463 10005", "cards"),
        ("niña.pérez+x@correo.example.com", "emails"),
        ("TCK-2041", "ticket"),
    ];
    credentials.map(|text| (text, "credentials")).chain(others.map(|(text, rule)| (text.to_owned(), rule))).collect()
}

#[test]
fn each_form_is_found_and_its_look_alikes_are_not() {
    with_sieve(|scanner| {
        for (sample, rule) in samples() {
            assert_eq!(
                sifted(scanner, &format!("año 2027 {sample} 12/29")),
                format!("año 2027 [redacted: {rule}] 12/29")
            );
        }
        let harmless = "4111 1111 1111 1112, 0.4111111111111111, 1798761600000, task-management-for-large-teams, @ana, \
                        https://example.com:8080/a@b, password: required, 550e8400-e29b-41d4-a716-446655440000";
        assert_eq!(sifted(scanner, harmless), harmless);
    });
}

#[test]
fn json_keeps_every_byte_that_no_rule_touches() {
    let mut json: Json = serde_json::from_str(
        r#"{"n": 90071992547409931, "\u0061@b.co" : [4111111111111111, "\ud800 TCK-1234", "\u00f1"]}"#,
    )
    .unwrap();
    with_sieve(|scanner| scanner.scan(&mut json));
    let expected =
        r#"{"n": 90071992547409931, "[redacted: emails]" : ["[redacted: cards]", "??? [redacted: ticket]", "\u00f1"]}"#;
    assert_eq!(json.get().replace(char::REPLACEMENT_CHARACTER, "?"), expected);
}

#[test]
fn a_value_is_read_with_its_key() {
    let mut json: Json =
        serde_json::from_str(r#"{"db_password": "hunter2", "secret": {"n": 1}, "a@b.co": "x"}"#).unwrap();
    with_sieve(|scanner| scanner.scan(&mut json));
    assert_eq!(
        json.get(),
        r#"{"db_password": "[redacted: credentials]", "secret": {"n": 1}, "[redacted: emails]": "x"}"#
    );
}

#[test]
fn a_stream_gives_the_same_text_wherever_it_is_cut() {
    let samples = samples();
    with_sieve(|scanner| {
        for seed in 0..150 {
            let mut rng = StdRng::seed_from_u64(seed);
            let mut sample = || &samples[rng.random_range(..samples.len())].0;
            let padding = "ñ ".repeat(if seed % 30 == 0 { WITHHELD_BYTES } else { 3 });
            let whole = format!("{padding}Uno {} y dos, {}", sample(), sample());
            let (mut rest, mut waiting, mut released, mut count) = (&*whole, Vec::new(), Vec::new(), 0);
            while !rest.is_empty() {
                // A first chunk that ends inside a sample may wait to the end, unless it is too large to wait whole.
                let first = padding.len() + if seed % 30 == 0 { 7 } else { 4 };
                let length = if count == 0 { first } else { 1 + rng.random_range(..rest.len() / 8 + 6) };
                let text;
                (text, rest) = rest.split_at(rest.ceil_char_boundary(length));
                let artifact = Artifact { parts: vec![Part::text(text)], ..Artifact::default() };
                released.extend(
                    scanner.stream(&mut waiting, Chunk { artifact, append: true, last: false, metadata: None }),
                );
                count += 1;
            }
            assert!(!released.is_empty(), "seed {seed}: nothing went on before the end");
            released.extend(scanner.finish(&mut waiting));
            assert!(released.len() == count || seed % 30 == 0, "seed {seed}: the chunks were not kept");
            assert_eq!(joined(&texts(&mut released)), sifted(scanner, &whole), "seed {seed}");
        }
    });
}
