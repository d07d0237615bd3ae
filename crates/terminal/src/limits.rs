//! The flags that limit a job's memory and CPU time, and the one for a provider's limit.

use ac_protocol::{job::JobSpec, resources::ResourceLimits};
use bytesize::ByteSize;
use clap::Args;

#[derive(Args, Clone, Copy)]
pub struct LimitOptions {
    /// Limit the job's memory, such as 2GiB [default: the machine's policy.max_memory]
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    memory: Option<u64>,
    /// Limit the job to the time of this many CPUs, such as 1.5 [default: the machine's
    /// policy.max_cpus]
    #[arg(long, value_name = "N", value_parser = millicpus)]
    cpus: Option<u64>,
}

#[derive(Args, Clone, Copy)]
pub struct AfterLimitOption {
    /// If a subscription's limit stops a coding job, start the next turn when the limit resets. Do
    /// so at most N times in a row, which is 3 if left out and at most 10
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true, default_missing_value = "3")]
    #[arg(value_parser = clap::value_parser!(u8).range(..=i64::from(JobSpec::MAX_CONTINUES_AFTER_LIMIT)))]
    pub continue_after_limit: Option<u8>,
}

impl From<LimitOptions> for ResourceLimits {
    fn from(options: LimitOptions) -> Self {
        Self::new(options.memory, options.cpus, None)
    }
}

fn bytes(text: &str) -> Result<u64, &'static str> {
    let size: ByteSize = text.trim().parse().map_err(|_| "give a size, such as 512MiB or 2GiB")?;
    ResourceLimits::new(Some(size.as_u64()), None, None).check().map(|()| size.as_u64())
}

fn millicpus(text: &str) -> Result<u64, &'static str> {
    let cpus = text.trim().parse().map_err(|_| "give a number of CPUs, such as 2 or 0.5")?;
    let millicpus = ResourceLimits::millicpus_of(cpus);
    ResourceLimits::new(None, Some(millicpus), None).check().map(|()| millicpus)
}
