//! Runs the command line, the examples and other clients.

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
