//! Work that would block the thread which serves connections.

use std::any::Any;

use tokio::sync::Semaphore;

type AnyValue = Box<dyn Any + Send>;

/// Runs blocking work on another thread. A panic in it propagates to the caller.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let value = on_another_thread(Box::new(|| Box::new(work()))).await;
    *value.downcast().expect("it is what `work` gave")
}

/// Like [`blocking`], for clean-up that can take minutes. Only a few run at once, so that they
/// cannot starve other work of threads or of the disk.
pub async fn background<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    const MAX_AT_ONCE: usize = 2;
    static PERMITS: Semaphore = Semaphore::const_new(MAX_AT_ONCE);
    let permit = PERMITS.acquire().await;
    blocking(move || {
        let _permit = permit;
        work()
    })
    .await
}

/// Not generic, or each caller would get its own copy of tokio's task code.
async fn on_another_thread(work: Box<dyn FnOnce() -> AnyValue + Send>) -> AnyValue {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}
