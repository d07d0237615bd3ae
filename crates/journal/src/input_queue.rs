//! Follow-ups and decisions on their way to a coding job.
//!
//! The daemon and the supervisor both append to one file, under one lock, so its order decides
//! every race. The first decision on an approval wins. A follow-up that comes after `Closed` is
//! refused.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::PathBuf,
};

use ac_protocol::{Id, coding::Decision};
use serde::{Deserialize, Serialize};

use crate::JobFolder;

/// A queue of this size takes no more follow-ups.
const MAX_BYTES: usize = 16 << 20;
const FILE_NAME: &str = "letters";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum InputMessage {
    /// From now on this approval can be decided.
    Asked(Id),
    Decision(Decision),
    FollowUp(String),
    /// The supervisor reads no more.
    Closed,
}

/// One job's messages. They are locked until this is dropped.
pub struct InputQueue {
    messages: Vec<InputMessage>,
    file: File,
    /// The length of the complete lines. A crash can leave a partial line after them.
    len: usize,
    dir: PathBuf,
    _lock: File,
}

impl InputMessage {
    pub fn is_follow_up(&self) -> bool {
        matches!(self, Self::FollowUp(_))
    }
}

impl InputQueue {
    pub fn open(job: &JobFolder) -> io::Result<Self> {
        let dir = job.input_dir();
        let lock = ac_os::files::lock(&dir.join("lock"))?;
        let mut file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(dir.join(FILE_NAME))?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let len = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        // A message that only a later version understands is skipped.
        let messages = bytes[..len]
            .split(|&byte| byte == b'\n')
            .filter_map(|line| serde_json::from_slice(line).ok())
            .collect();
        Ok(Self { messages, file, len, dir, _lock: lock })
    }

    /// The file's size, which changes with each message. This takes no lock.
    pub fn size(job: &JobFolder) -> u64 {
        fs::metadata(job.input_dir().join(FILE_NAME)).map_or(0, |file| file.len())
    }

    /// Oldest first.
    pub fn messages(&self) -> &[InputMessage] {
        &self.messages
    }

    pub fn decision(&self, approval: &Id) -> Option<&Decision> {
        self.messages.iter().find_map(|message| match message {
            InputMessage::Decision(decision) if decision.approval == *approval => Some(decision),
            _ => None,
        })
    }

    pub fn has_room_for(&self, text: &str) -> bool {
        self.len + text.len() <= MAX_BYTES
    }

    /// Appends a message, and fsyncs it.
    pub fn post(&mut self, message: InputMessage) -> io::Result<()> {
        let mut line = serde_json::to_vec(&message)?;
        line.push(b'\n');
        self.file.set_len(self.len as u64)?;
        ac_os::files::write_at(&self.file, &line, self.len as u64)?;
        self.file.sync_data()?;
        if self.len == 0 {
            self.dir.ancestors().take(3).try_for_each(ac_os::files::sync_dir)?;
        }
        self.len += line.len();
        self.messages.push(message);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ac_os::tree::JobTag;

    use super::*;

    #[test]
    fn half_a_message_is_not_read_and_spoils_no_other() {
        let state = tempfile::tempdir().unwrap();
        let job = JobFolder::new(state.path(), JobTag::random());
        let first = InputMessage::FollowUp("one\ntwo".into());
        InputQueue::open(&job).unwrap().post(first.clone()).unwrap();
        let file = File::options().write(true).open(job.input_dir().join(FILE_NAME)).unwrap();
        ac_os::files::write_at(
            &file,
            br#"{"followUp":"cut off in the midd"#,
            InputQueue::size(&job),
        )
        .unwrap();
        InputQueue::open(&job).unwrap().post(InputMessage::Closed).unwrap();
        assert_eq!(InputQueue::open(&job).unwrap().messages(), [first, InputMessage::Closed]);
    }
}
