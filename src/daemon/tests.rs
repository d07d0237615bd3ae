use ac_config::{Access, Credential, Trust};
use ac_protocol::{Codec, Frame, frame::Welcome};
use ac_transport::link_status::LinkState;
use futures_util::SinkExt;
use tokio::net::TcpSocket;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};

use super::*;

#[tokio::test(start_paused = true)]
async fn after_hours_of_refusals_the_link_is_up_within_one_backoff_step() {
    // A port that is bound and not listening refuses connections, and stays ours meanwhile.
    let port = TcpSocket::new_v4().unwrap();
    port.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let dir = tempfile::tempdir().unwrap();
    let folders = Folders {
        config: dir.path().into(),
        state: dir.path().into(),
        profile: Default::default(),
    };
    let url = format!("http://{}", port.local_addr().unwrap()).parse().unwrap();
    let credential = Credential {
        access: Access { url, trust: Trust::Public, headers: Vec::new() },
        token: "secret".into(),
        console_id: "console".parse().unwrap(),
        machine_id: "machine".parse().unwrap(),
        machine_name: "box".into(),
    };
    credential.save(&folders).unwrap();
    let journal = Journal::open(dir.path()).unwrap();
    let config = Arc::new(ConfigFile::open(folders.config_file()).unwrap());
    let (app, job_manager) = open(&folders, config.clone(), journal, None, false).await.unwrap();
    let link = Link::default();
    let http =
        Arc::new(HttpServer::new(app.clone(), &folders, link.subscribe(), Default::default()));
    let mut statuses = link.subscribe();
    tokio::spawn(job_manager);
    tokio::spawn(link.run(app, folders, http));

    tokio::time::sleep(Duration::from_secs(6 * 3600)).await;
    let status =
        statuses.wait_for(|status| status.state == LinkState::Waiting).await.unwrap().clone();
    assert!(
        status.paired && status.last_error.is_some() && status.next_try_at.is_some(),
        "{status:?}"
    );

    let listener = port.listen(1).unwrap();
    tokio::time::advance(config.current().link.max_backoff).await;
    tokio::time::resume();
    // By now any further step would be longer than this.
    let (stream, _) =
        tokio::time::timeout(Duration::from_secs(9), listener.accept()).await.unwrap().unwrap();
    let choose_json = |_: &Request, mut response: Response| {
        response
            .headers_mut()
            .insert("sec-websocket-protocol", Codec::Json.subprotocol().parse().unwrap());
        Ok(response)
    };
    let mut socket = tokio_tungstenite::accept_hdr_async(stream, choose_json).await.unwrap();
    let welcome = Frame::Welcome(Welcome::new(1, credential.machine_id, "box".into(), 0));
    let welcome = String::from_utf8(Codec::Json.encode(&welcome).unwrap().to_vec()).unwrap();
    socket.send(welcome.into()).await.unwrap();
    statuses.wait_for(|status| status.connected).await.unwrap();
}
