//! What a terminal that has ended can still show.

use std::time::Duration;

use ac_protocol::{Blob, ErrorCode, Fault, Id, channel::Control};
use serde::{Deserialize, Serialize};

use crate::{Attachment, Remainder, Stream};

/// The supervisor leaves it in the job's folder, and the agent serves it. So no job waits for a client.
#[derive(Serialize, Deserialize)]
pub struct LastOutput {
    /// Draws the last screen.
    pub screen: Blob,
    /// What its client has not taken. That has no stream's id if it has never attached.
    pub unseen: Option<(Option<Id>, Remainder)>,
}

impl LastOutput {
    pub async fn serve(self, attachment: Attachment) {
        let resume = &attachment.resume;
        let mut stream = match self.unseen {
            Some((id, rest)) if resume.continues(id.as_ref()) => Stream::from(rest),
            _ if resume.first => {
                let mut stream = Stream::new(Duration::ZERO);
                stream.send_data(self.screen.to_vec());
                stream
            }
            _ => {
                return attachment.refuse(Fault::new(ErrorCode::Expired, "the terminal has ended"));
            }
        };
        stream.send(Control::End);
        stream.accept(attachment);
        while !stream.is_delivered() && stream.step().await.is_ok() {}
    }
}
