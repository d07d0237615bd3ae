//! Tells a load balancer whether to send requests here, and lets a replica finish those that it has.

use std::{sync::Arc, time::Duration};

use ac_console_cluster::Replica;
use axum::{
    Router,
    extract::{Request, State},
    middleware::{self, Next},
    routing::get,
};
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use crate::{http::error::ApiResult, state::ServerState};

/// A replica goes on serving for this long after it is no longer ready, for a load balancer to notice.
const NOTICE: Duration = Duration::from_secs(3);
/// It fits in the 30 seconds that Kubernetes gives.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(25);
/// A request that takes longer is waiting for a machine, and its client asks again.
const REQUEST_GRACE: Duration = Duration::from_secs(3);

pub fn routes() -> Router<Arc<ServerState>> {
    let ready = async |State(server): State<Arc<ServerState>>| {
        server.replica.iter().try_for_each(|replica| replica.check_ready())?;
        ApiResult::Ok("ready\n")
    };
    Router::new().route("/ready", get(ready))
}

/// Counts each request until its response begins.
pub fn tracked(router: Router, requests: TaskTracker) -> Router {
    router.layer(middleware::from_fn(move |request: Request, next: Next| {
        requests.track_future(next.run(request))
    }))
}

pub async fn drain(replica: &Replica, requests: &TaskTracker) {
    tracing::info!("draining");
    let drain = async {
        tokio::join!(replica.drain(), sleep(NOTICE));
        requests.close();
        let _ = timeout(REQUEST_GRACE, requests.wait()).await;
    };
    let _ = timeout(DRAIN_TIMEOUT, drain).await;
}
