use ac_protocol::{
    Fault, Id,
    job::{Permission, Status},
};
use schemars::JsonSchema;
use serde::Serialize;

/// How a job ended, with the start and the end of its output.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobSummary {
    /// Standard output and standard error, as they came.
    pub text: String,
    /// The job's.
    pub id: Id,
    pub status: Status,
    /// Null unless the command exited by itself.
    pub exit_code: Option<i32>,
    pub permission: Option<Permission>,
    /// What the job got in place of what was asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// How much of the output's middle is left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub omitted_bytes: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Fault>,
}
