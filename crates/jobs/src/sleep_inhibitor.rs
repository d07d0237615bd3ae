use std::{sync::Once, time::Duration};

use tokio_util::task::AbortOnDropHandle;

/// No machine goes to sleep this soon, so short jobs need not pay for an inhibitor.
const DELAY: Duration = Duration::from_secs(3);

/// Keeps the machine from idle sleep until it is dropped.
pub struct SleepInhibitor(#[expect(dead_code, reason = "held for its task")] AbortOnDropHandle<()>);

impl SleepInhibitor {
    pub fn begin() -> Self {
        static LOGGED: Once = Once::new();
        Self(AbortOnDropHandle::new(tokio::spawn(async {
            tokio::time::sleep(DELAY).await;
            let error = ac_os::service::stay_awake().await;
            LOGGED.call_once(|| tracing::info!("cannot hold idle sleep off during jobs ({error})"));
        })))
    }
}
