//! Runs the command line, the examples and other clients.

use serde_json::Value;
use testbed::{Launch, Node, Process, wait_for};

use super::{TOKEN, router};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub fn script(program: &str, path: &str) -> Launch {
    Launch { args: vec![format!("{ROOT}/{path}")], ..Launch::new(program) }
}

/// `scripts/packages` makes the environments `sdk`, `legacy` and `registry`.
pub fn python(environment: &str, path: &str) -> Launch {
    script(&format!("{ROOT}/.cache/python/{environment}/bin/python"), path)
}

pub fn against(node: &Node, launch: Launch) -> Launch {
    launch.env("A2A_URL", node.url()).env("A2A_TOKEN", TOKEN)
}

pub fn cli(node: &Node, args: &str) -> Launch {
    against(node, router().args(args))
}

/// What it printed, once it has succeeded.
pub async fn output(mut process: Process) -> String {
    assert!(process.exit().await.unwrap().success(), "{:?}: {}", process.launch.args, process.log());
    process.log()
}

pub async fn run(launch: Launch) -> String {
    output(launch.spawn().unwrap()).await
}

pub async fn until_printed(process: &Process, text: &str) {
    let printed = wait_for(text, async || process.log().contains(text).then_some(())).await;
    assert!(printed.is_ok(), "no `{text}` in: {}", process.log());
}

impl super::Bed {
    /// A command for administration, on this cluster's store.
    pub fn admin(&self, args: &str) -> Launch {
        Launch { env: self.launch.env.clone(), ..router().args(args) }
    }

    /// Stores rules with `command`, which is `policy` or `inspection`.
    pub async fn set_rules(&self, command: &str, text: &str) {
        run(self.admin(&format!("{command} set rules")).file("rules", text)).await;
    }

    /// The whole audit trail, once it has an entry with these fields.
    pub async fn audited(&self, wanted: Value) -> Vec<Value> {
        let has_it = |entry: &Value| wanted.as_object().unwrap().iter().all(|(field, value)| entry[field] == *value);
        let read =
            async || Some(lines(&run(self.admin("audit --json")).await)).filter(|trail| trail.iter().any(has_it));
        wait_for(&format!("{wanted} in the audit trail"), read).await.unwrap()
    }
}

/// The lines that are JSON.
pub fn lines(printed: &str) -> Vec<Value> {
    printed.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

/// What it printed, once it has failed.
pub async fn fail(launch: Launch) -> String {
    let mut process = launch.spawn().unwrap();
    assert!(!process.exit().await.unwrap().success(), "{:?}: {}", process.launch.args, process.log());
    process.log()
}
