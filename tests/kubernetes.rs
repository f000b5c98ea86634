//! The manifests in k8s/, against a real kube-apiserver.

use std::process::Command;

use crate::harness::programs::ROOT;

#[test]
fn every_overlay_passes_a_strict_dry_run_under_restricted_pod_security() {
    // The script has its own deadlines, and stops its servers.
    let run = Command::new("python3").arg(format!("{ROOT}/tests/kubernetes.py")).output().unwrap();
    assert!(run.status.success(), "{}{}", String::from_utf8_lossy(&run.stdout), String::from_utf8_lossy(&run.stderr));
}
