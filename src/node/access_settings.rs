//! The settings of access control, and of TLS.

use std::{io::Write, os::unix::fs::OpenOptionsExt, path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use clap::{ArgAction, Args, builder::BoolishValueParser};

use super::{Mode, Settings, settings::span};
use crate::{
    access::{AccessSettings, HIGHEST_RATE, IssuerList, Quotas, audit::AuditSettings},
    model::user::random_token,
};

const KEY_FILE: &str = "secret.key";
const SHORTEST_KEY: usize = 32;

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Access")]
pub struct AccessOptions {
    /// Whose JWTs are accepted, in YAML or JSON: [{name: corp, url: "https://id.example.com", audience: a2a-router}]
    #[arg(long, env = "A2A_ISSUERS")]
    issuers: Option<IssuerList>,
    /// Live messages a second, for each user, across the cluster
    #[arg(long, env = "A2A_QUOTA_MESSAGES_PER_S", default_value = "5000000", value_parser = rate)]
    quota_messages_per_s: f64,
    /// Other calls a second, likewise. Answers, confirmations and re-registrations do not count
    #[arg(long, env = "A2A_QUOTA_CALLS_PER_S", default_value = "50000", value_parser = rate)]
    quota_calls_per_s: f64,
    /// Registered agents, for each user
    #[arg(long, env = "A2A_QUOTA_AGENTS", default_value = "1000000")]
    quota_agents: usize,
    /// Encrypts outbound credentials. With several, and commas between, the first encrypts [default: with SQLite, secret.key in the data folder]
    #[arg(long, env = "A2A_SECRET_KEY", hide_env_values = true)]
    secret_key: Option<String>,
    /// The bearer token for the inspection classifier
    #[arg(long, env = "A2A_CLASSIFIER_TOKEN", hide_env_values = true)]
    classifier_token: Option<String>,
    /// With `false`, the node keeps no audit trail
    #[arg(long, env = "A2A_AUDIT", default_value = "true", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    audit: bool,
    /// How long the audit trail is kept
    #[arg(long, env = "A2A_AUDIT_RETENTION", default_value = "30d", value_parser = span)]
    audit_retention: Duration,
    /// How often the counts of messages for each pair go in the audit trail
    #[arg(long, env = "A2A_AUDIT_PERIOD", default_value = "60s", value_parser = span)]
    audit_period: Duration,
    /// A PEM file with the certificate chain, which turns TLS on. It is read again when it changes
    #[arg(long, env = "A2A_TLS_CERT", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// A PEM file with its private key
    #[arg(long, env = "A2A_TLS_KEY", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

pub fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|rate| (0. ..=HIGHEST_RATE).contains(rate))
        .ok_or("expected a number from 0 to 10000000000")
}

impl AccessOptions {
    pub fn tls(&self) -> Option<[PathBuf; 2]> {
        Some([self.tls_cert.clone()?, self.tls_key.clone()?])
    }
}

impl Settings {
    /// The store must be open, so that the data folder is there.
    pub fn access(&self, mode: Mode) -> anyhow::Result<AccessSettings> {
        let access_options = &self.access_options;
        Ok(AccessSettings {
            demo_user: mode == Mode::Dev,
            public_directory: self.public_directory,
            issuers: access_options.issuers.clone().unwrap_or_default(),
            quotas: Quotas {
                messages_per_s: access_options.quota_messages_per_s,
                calls_per_s: access_options.quota_calls_per_s,
                agents: access_options.quota_agents,
            },
            audit: AuditSettings {
                enabled: access_options.audit,
                retention: access_options.audit_retention,
                period: access_options.audit_period,
            },
            secret_keys: self.secret_keys()?,
            classifier_token: access_options.classifier_token.clone(),
        })
    }

    /// Nodes that share MongoDB share no folder, so they have a key only if they are given one.
    fn secret_keys(&self) -> anyhow::Result<Vec<String>> {
        let (keys, source) = match &self.access_options.secret_key {
            Some(given) => (given.clone(), "A2A_SECRET_KEY"),
            None if self.store.mongodb_uri().is_some() => return Ok(Vec::new()),
            None => {
                let path = self.store.data.folder()?.join(KEY_FILE);
                if let Ok(mut new) = std::fs::File::options().write(true).create_new(true).mode(0o600).open(&path) {
                    writeln!(new, "{}", random_token(""))?;
                    new.sync_all()?;
                }
                (std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?, KEY_FILE)
            }
        };
        let keys: Vec<_> = keys.split(',').map(|key| key.trim().to_owned()).collect();
        ensure!(
            keys.iter().all(|key| key.len() >= SHORTEST_KEY),
            "{source} must be at least {SHORTEST_KEY} random characters, as from `openssl rand -hex 32`"
        );
        Ok(keys)
    }
}
