//! Reports one request to the audit log and to webhooks, and masks the secrets in its answer.

use std::sync::Arc;

use ac_config::{Config, masking};
use ac_journal::{Principal, audit::Audit};
use ac_mask::{Masker, Secrets};
use ac_net::webhooks;
use ac_protocol::{Blob, Fault, frame::Request};
use serde_json::{Value, json};

/// How much of a request's input the audit log keeps.
const MAX_LOGGED_INPUT: usize = 2 << 10;
/// Room for an email address and a token's name.
const MAX_NAME_CHARS: usize = 400;

#[derive(Clone)]
pub struct RequestAudit {
    audit: Audit,
    config: Arc<Config>,
    secrets: Arc<Secrets>,
    /// Who asked for what.
    subject: Value,
    is_decided: bool,
}

impl RequestAudit {
    pub fn new(audit: Audit, config: Arc<Config>, pairing: &Principal, request: &Request) -> Self {
        let Request { id, plugin, verb, body, by, .. } = request;
        let secrets = masking::refresh(&config);
        // An unfinished stream holds back what could be half of a secret.
        let mut masker = Masker::new(secrets.clone());
        let input = if body.len() > MAX_LOGGED_INPUT {
            masker.push(&body[..MAX_LOGGED_INPUT])
        } else {
            masker.finish_with(body)
        };
        let mut subject = json!({
            "pairing": pairing.to_string(), "plugin": plugin, "id": id, "verb": format!("{verb:.128}"),
            "input": String::from_utf8_lossy(&input), "bytes": body.len(),
        });
        if let Some(by) = by {
            subject["by"] = format!("{by:.MAX_NAME_CHARS$}").into();
        }
        Self { audit, config, secrets, subject, is_decided: false }
    }

    pub fn allowed(&mut self, signer: Option<String>) {
        self.decide("request.allowed", signer.map(|key| ("signedBy", key.into())));
    }

    pub fn replayed(&mut self) {
        self.decide("request.replayed", None);
    }

    /// Records a refusal, unless the request was allowed and then failed, and masks it either way.
    pub fn refused(&mut self, fault: Fault) -> Fault {
        let fault = self.mask_fault(fault);
        if !self.is_decided {
            self.decide("request.refused", Some(("error", json!(fault))));
            self.notify("verb.refused", Some(&fault));
        }
        fault
    }

    /// Records how an allowed request ended, and masks its answer.
    pub fn finished(&self, result: Result<Blob, Fault>) -> Result<Blob, Fault> {
        let body = result.map_err(|fault| self.failed(fault))?;
        self.notify("verb.done", None);
        Ok(self.mask_answer(body))
    }

    /// Records that an allowed request failed, and masks the error.
    pub fn failed(&self, fault: Fault) -> Fault {
        let fault = self.mask_fault(fault);
        let detail =
            json!({ "id": self.subject["id"], "verb": self.subject["verb"], "error": fault });
        self.audit.record("request.failed", detail);
        self.notify("verb.failed", Some(&fault));
        fault
    }

    fn decide(&mut self, event: &str, extra: Option<(&str, Value)>) {
        let mut detail = self.subject.clone();
        if let Some((key, value)) = extra {
            detail[key] = value;
        }
        self.audit.record(event, detail);
        self.is_decided = true;
    }

    /// Sends a webhook. It leaves the request's id out, so that repeats can be merged into one.
    fn notify(&self, event: &str, error: Option<&Fault>) {
        webhooks::notify(&self.config, event, || {
            let [pairing, plugin, verb, input] =
                ["pairing", "plugin", "verb", "input"].map(|key| &self.subject[key]);
            let mut data = json!({ "pairing": pairing, "plugin": plugin, "verb": verb, "input": input, "error": error });
            self.secrets.mask_json(&mut data);
            data
        });
    }

    /// Masks inside the answer's strings, so that it stays JSON, and sets `masked` if any changed.
    fn mask_answer(&self, body: Blob) -> Blob {
        let parsed =
            self.secrets.are_in(&body).then(|| serde_json::from_slice(&body).ok()).flatten();
        let Some(mut answer): Option<Value> = parsed else { return body };
        if self.secrets.mask_json(&mut answer) {
            answer["masked"] = true.into();
        }
        answer.to_string().into()
    }

    fn mask_fault(&self, mut fault: Fault) -> Fault {
        fault.message = self.secrets.mask_text(&fault.message);
        for value in fault.details.values_mut() {
            self.secrets.mask_json(value);
        }
        fault
    }
}
