//! Sends a stream through a job and back, while links are cut and processes are killed.

use std::{io::Write, process::Stdio};

use sha2::{Digest, Sha256};

use crate::support::{World, wait_until};

const BLOCK_BYTES: usize = 1 << 20;

/// The faults come at even distances in the input, each kind in turn.
pub fn echo_through_faults(mebibytes: u64, faults: u64) {
    let mut world = World::new();
    // The job reports what it has read, so that an error in one direction cannot hide one in the other.
    let script = "mkfifo copy; sha256sum <copy >\"$HOME/digest\" & tee copy; wait";
    let mut command =
        world.console.command(&["console", "run", "box", "-i", "--", "sh", "-c", script]);
    let mut client = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) = (client.stdin.take().unwrap(), client.stdout.take().unwrap());
    let reading = std::thread::spawn(move || {
        let (mut digest, mut block) = (Sha256::new(), vec![0; BLOCK_BYTES]);
        while let len @ 1.. = std::io::Read::read(&mut output, &mut block).unwrap() {
            digest.update(&block[..len]);
        }
        hex::encode(digest.finalize())
    });

    let (mut random, mut digest, mut block) =
        (fastrand::Rng::with_seed(1), Sha256::new(), vec![0; BLOCK_BYTES]);
    let distance = mebibytes / (faults + 1);
    for number in 1..=mebibytes {
        random.fill(&mut block);
        digest.update(&block);
        input.write_all(&block).unwrap();
        match (number % distance == 0).then_some(number / distance % 3) {
            Some(0) => world.console.relay.cut(),
            Some(1) => world.agent.restart(),
            Some(_) => {
                world.console.kill();
                world.console.start();
            }
            None => {}
        }
    }
    drop(input);
    let sent = hex::encode(digest.finalize());
    wait_until("the client to exit", || client.try_wait().unwrap().is_some());
    assert!(client.wait().unwrap().success());
    assert_eq!(crate::support::read(world.agent.path("digest")), format!("{sent}  -\n"));
    assert_eq!(reading.join().unwrap(), sent);
}
