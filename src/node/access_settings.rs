//! The settings of access control, and of TLS.

use std::{io::Write, os::unix::fs::OpenOptionsExt, path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use clap::{ArgAction, Args, builder::BoolishValueParser};

use super::parsers::{rate, span};
use crate::{
    access::{AccessSettings, IssuerList, Quotas, audit::AuditSettings},
    model::user::random_token,
};

const KEY_FILE: &str = "secret.key";
const SHORTEST_KEY: usize = 32;

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Access")]
pub struct AccessOptions {
    /// With `false`, screens and directory reads need a token
    #[arg(long, env = "A2A_PUBLIC_DIRECTORY", default_value = "true", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    public_directory: bool,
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
    /// Bytes of profiles, services and skills, for each user
    #[arg(long, env = "A2A_QUOTA_BYTES", default_value = "134217728")]
    quota_bytes: usize,
    /// Bytes of uploaded files, for each user
    #[arg(long, env = "A2A_QUOTA_FILE_BYTES", default_value = "10737418240")]
    quota_file_bytes: u64,
    /// Encrypts outbound credentials and webhooks' secrets. With several, and commas between, the first encrypts [default: with SQLite, secret.key in the data folder]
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

impl AccessOptions {
    pub fn tls(&self) -> Option<[PathBuf; 2]> {
        Some([self.tls_cert.clone()?, self.tls_key.clone()?])
    }

    /// `key_folder` is the data folder of an embedded store, which must be open.
    pub fn resolve(&self, demo_user: bool, key_folder: Option<PathBuf>) -> anyhow::Result<AccessSettings> {
        Ok(AccessSettings {
            demo_user,
            public_directory: self.public_directory,
            issuers: self.issuers.clone().unwrap_or_default(),
            quotas: Quotas {
                messages_per_s: self.quota_messages_per_s,
                calls_per_s: self.quota_calls_per_s,
                agents: self.quota_agents,
                bytes: self.quota_bytes,
                file_bytes: self.quota_file_bytes,
            },
            audit: AuditSettings { enabled: self.audit, retention: self.audit_retention, period: self.audit_period },
            secret_keys: self.secret_keys(key_folder)?,
            classifier_token: self.classifier_token.clone(),
        })
    }

    /// Nodes that share MongoDB share no folder, so they have a key only if they are given one.
    fn secret_keys(&self, key_folder: Option<PathBuf>) -> anyhow::Result<Vec<String>> {
        let (keys, source) = match &self.secret_key {
            Some(given) => (given.clone(), "A2A_SECRET_KEY"),
            None => {
                let Some(path) = key_folder.map(|folder| folder.join(KEY_FILE)) else { return Ok(Vec::new()) };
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
