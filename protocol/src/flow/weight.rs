use crate::{Frame, job::Job};

/// What a string takes besides its text. A list of empty ones is short on the wire, and not in memory.
const STRING_OVERHEAD: usize = 32;

impl Frame {
    /// About how much memory the frame holds, counting the fields that a peer can make long.
    pub fn weight(&self) -> usize {
        let others = match self {
            Self::Request(request) => {
                let signature = request.signature.iter().map(|it| &it.ssh);
                let fields = [&request.verb, &request.grants_revision].into_iter();
                of_texts(fields.chain(&request.requires).chain(signature))
            }
            Self::Relay(relay) => {
                let headers = relay.headers.iter().flat_map(|(name, value)| [name, value]);
                of_texts([&relay.method, &relay.path].into_iter().chain(headers))
            }
            Self::Jobs(list) | Self::Missing(list) => {
                of_texts(list.jobs.iter().map(|id| id.as_str()))
            }
            Self::Update(update) => of_job(&update.job),
            Self::Result(result) => of_job(&result.job),
            _ => 0,
        };
        self.payload_len() + others
    }
}

fn of_job(job: &Job) -> usize {
    let answer = job.conversation.iter().flat_map(|it| &it.answer);
    let files = job.diff.iter().chain(&job.turn_diff).flat_map(|it| &it.files).map(|it| &it.path);
    size_of::<Job>() + of_texts(answer.chain(files).chain(&job.warnings).chain([&job.label]))
}

fn of_texts(texts: impl Iterator<Item = impl AsRef<str>>) -> usize {
    texts.map(|text| text.as_ref().len() + STRING_OVERHEAD).sum()
}
