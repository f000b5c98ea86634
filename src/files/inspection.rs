//! Inspects a file as it is uploaded, block by block. As with an inline file, it counts only if it is UTF-8.

use std::sync::Arc;

use crate::{
    access::{
        Access,
        inspection::{Finding, InspectionScope, Inspector, RuleAction},
    },
    model::{
        Code, Result,
        a2a::{Artifact, Part},
        audit::AuditEvent,
        task::Chunk,
    },
};

pub(super) struct FileInspection {
    access: Arc<Access>,
    inspector: Arc<Inspector>,
    audit_event: AuditEvent,
    /// Whether there are rules, and all so far was text.
    is_active: bool,
    /// The end of the text so far, where a match may have begun.
    withheld: Vec<Chunk>,
    /// The first bytes of a character that the next block completes.
    unfinished: Vec<u8>,
    findings: Vec<Finding>,
}

impl FileInspection {
    pub fn new(access: Arc<Access>, audit_event: AuditEvent) -> Self {
        let inspector = access.inspector();
        let is_active = !inspector.file_scanner().is_empty() || inspector.has_classifier();
        let (withheld, unfinished, findings) = Default::default();
        Self { access, inspector, audit_event, is_active, withheld, unfinished, findings }
    }

    /// Takes the next block, and returns what may be stored.
    pub async fn pass(&mut self, mut block: Vec<u8>, is_last: bool) -> Result<Vec<u8>> {
        if !self.is_active {
            return Ok(block);
        }
        if !self.unfinished.is_empty() {
            block = [std::mem::take(&mut self.unfinished), block].concat();
        }
        let text_bytes = match std::str::from_utf8(&block) {
            Ok(text) => text.len(),
            Err(error) if error.error_len().is_none() && !is_last => error.valid_up_to(),
            Err(_) => return self.stop(block),
        };
        self.unfinished = block.split_off(text_bytes);
        let released = self.scan(String::from_utf8(block).expect("it was checked"), is_last)?;
        if let Some(classifier) = self.inspector.file_classifier().filter(|_| !released.is_empty()) {
            let (scope, audit_event) = (InspectionScope::default(), self.audit_event.clone());
            let finding = self.access.classify(classifier, scope, &released, audit_event).await?;
            Finding::refusal(finding.as_slice()).map_or(Ok(()), Err)?;
        }
        Ok(released.into_bytes())
    }

    fn scan(&mut self, text: String, is_last: bool) -> Result<String> {
        let artifact = Artifact { parts: vec![Part::text(text)], ..Artifact::default() };
        let mut scanner = self.inspector.file_scanner();
        let chunk = Chunk { artifact, append: true, last: is_last, metadata: None };
        let released = scanner.stream(&mut self.withheld, chunk);
        let mut found = scanner.findings;
        found.retain(|finding| !self.findings.contains(finding));
        self.access.note_findings(&found, || self.audit_event.clone());
        self.findings.extend(found);
        Finding::refusal(&self.findings).map_or_else(|| Ok(joined(released)), Err)
    }

    /// The file has turned out not to be text, so the rest passes as it is.
    fn stop(&mut self, block: Vec<u8>) -> Result<Vec<u8>> {
        if let Some(redaction) = self.findings.iter().find(|finding| finding.action == RuleAction::Redact) {
            return Err(Code::Blocked.because(format!(
                "the inspection rule `{}` matches the text that the file begins with, but the rest is not UTF-8, so \
                 a redaction would damage it",
                redaction.rule
            )));
        }
        self.is_active = false;
        Ok([joined(std::mem::take(&mut self.withheld)).into_bytes(), block].concat())
    }
}

fn joined(chunks: Vec<Chunk>) -> String {
    chunks.into_iter().flat_map(|chunk| chunk.artifact.parts).filter_map(|part| part.text).collect()
}
