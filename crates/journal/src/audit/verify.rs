//! Checks the audit log's hash chain.

use ac_protocol::frame::AuditHead;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{Audit, Entry, HASH_KEY, LOST, PRUNED};

#[derive(Debug, Default, Serialize)]
pub struct Verdict {
    pub entries: u64,
    pub head: Option<AuditHead>,
    /// The first sign that the log has been tampered with.
    pub fault: Option<String>,
}

/// Verifies the chain. It must hold each entry `reported` to a console, or its end was cut off.
pub fn verify(audit: &Audit, reported: &[AuditHead]) -> Verdict {
    let mut verdict = Verdict::default();
    verdict.fault = walk(audit, &mut verdict).err().or_else(|| {
        let missing = reported.iter().find(|head| !audit.holds(head))?;
        Some(format!(
            "entry {} was told to the console, and has been cut off or rewritten",
            missing.seq
        ))
    });
    verdict
}

fn walk(audit: &Audit, verdict: &mut Verdict) -> Result<(), String> {
    // The hash that the first entry follows, until an entry records that it was pruned.
    let mut unexplained = None;
    for (file, line) in audit.lines() {
        let after = verdict.head.as_ref().map_or(0, |head| head.seq);
        let place = || format!("in {}, the line after entry {after}", file.display());
        let entry = Entry::parse(&line).ok_or_else(|| format!("{} is no entry", place()))?;
        let hashed = line.strip_suffix(format!("{HASH_KEY}{}\"}}", entry.hash).as_bytes());
        if hashed.is_none_or(|hashed| hex::encode(Sha256::digest(hashed)) != entry.hash) {
            return Err(format!("{} has been edited", place()));
        }
        match &verdict.head {
            Some(head) if (head.seq + 1, &head.hash) == (entry.seq, &entry.prev) => {}
            Some(_) => {
                return Err(format!(
                    "{} does not follow it: entries have been deleted, reordered or edited",
                    place()
                ));
            }
            None => unexplained = (entry.seq != 1).then(|| entry.prev.clone()),
        }
        if entry.event == PRUNED {
            unexplained.take_if(|hash| entry.detail["hash"] == **hash);
        } else if entry.event == LOST {
            return Err(format!(
                "entry {} records that entry {} had been cut off or rewritten",
                entry.seq, entry.detail["seq"]
            ));
        }
        verdict.entries += 1;
        verdict.head = Some(AuditHead::new(entry.seq, entry.hash));
    }
    unexplained.map_or(Ok(()), |_| Err("the oldest entries have been deleted".into()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::json;

    use super::*;

    #[test]
    fn the_chain_holds_through_rotation_and_ageing_and_not_through_a_deleted_file() {
        let dir = tempfile::tempdir().unwrap();
        let audit = Audit { dir: dir.path().join("audit"), max_file_bytes: 1500 };
        audit.record("first", json!({}));
        let first = audit.head().unwrap();
        (0..200).for_each(|number| audit.record("test", json!({ "number": number })));
        let files = audit.files();
        let verdict = verify(&audit, &[first]);
        assert_eq!((verdict.fault, verdict.head), (None, audit.head()));
        assert!(files.len() <= 17 && verdict.entries < 200);
        for file in [&files[0], &files[5]] {
            let content = fs::read(file).unwrap();
            fs::remove_file(file).unwrap();
            assert!(verify(&audit, &[]).fault.unwrap().contains("deleted"));
            fs::write(file, content).unwrap();
        }
    }

    #[test]
    fn half_a_line_and_a_huge_event_leave_the_chain_whole() {
        let dir = tempfile::tempdir().unwrap();
        let audit = Audit::of(dir.path());
        audit.record("huge", json!({ "text": "é\"".repeat(100_000) }));
        let file = audit.files().remove(0);
        fs::write(&file, [fs::read(&file).unwrap(), br#"{"v":1,"se"#.into()].concat()).unwrap();
        audit.record("long", json!({ "text": "x".repeat(20_000) }));
        audit.record("next", json!({}));
        let verdict = verify(&audit, &[]);
        assert_eq!((verdict.fault, verdict.entries), (None, 3));
    }
}
