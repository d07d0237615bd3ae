//! Fuzz targets for this crate's parsers.

use ac_fuzz::Target;
use ac_protocol::channel::{Control, MAX_DATA_BYTES, Message};
use bytes::Bytes;

use crate::window::{ReceiveWindow, SendWindow};

pub fn targets() -> Vec<Target> {
    vec![Target::bytes("channel-window", &[b"\x00\xf8\x01\x02\x03\x01\x04\x05\x01\x02"], window)]
}

/// Each byte is a step. Whatever is lost on the way, each message arrives once and in order.
fn window(steps: &[u8]) {
    static DATA: [u8; MAX_DATA_BYTES] = [0; _];
    let (mut sender, mut receiver) = (SendWindow::default(), ReceiveWindow::default());
    let (mut written, mut taken) = (Vec::new(), 0);
    for &step in steps {
        match step % 8 {
            0 => {
                let len = MAX_DATA_BYTES * usize::from(step) / 256 + written.len() % 100;
                let message = Message::Data(Bytes::from_static(&DATA[..len]));
                written.push(message.clone());
                sender.push(message);
            }
            1 | 6 => {
                let received = sender.take_next().map(|message| receiver.push(message));
                assert_eq!(received.unwrap_or(Ok(())), Ok(()));
            }
            2 | 7 => {
                if let Some(message) = receiver.take() {
                    assert!(message == written[taken]);
                    taken += 1;
                }
            }
            3 => {
                if let Some(Message::Control(Control::Ack { offset })) = receiver.take_ack() {
                    assert_eq!(sender.ack(offset), Ok(()));
                }
            }
            _ => {
                // The connection breaks, with a message or an ack on its way.
                let _ = if step % 8 == 4 { sender.take_next() } else { receiver.take_ack() };
                receiver.resume();
                assert_eq!(sender.resume(receiver.offset()), Ok(()));
            }
        }
    }
}

#[test]
fn seeds_and_their_mutations_pass() {
    ac_fuzz::check_targets(targets());
}
