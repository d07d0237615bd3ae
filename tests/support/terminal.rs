//! A user's terminal: a command runs in a pseudo-terminal, and the test reads its screen.

use std::{
    fs::File,
    io::{Read, Write},
    num::NonZeroU16,
    os::fd::OwnedFd,
    process::Child,
    sync::{Arc, Mutex},
};

use rustix::{
    fs::{Mode, OFlags},
    pty::{self, OpenptFlags},
    termios::{self, LocalModes, Winsize},
};

use super::{Home, wait_for, wait_until};

/// Dropping it is `kill -9` of the command.
pub struct Terminal {
    child: Child,
    master: File,
    slave: OwnedFd,
    screen: Arc<Mutex<vt100::Parser>>,
}

impl Terminal {
    /// Runs `ac-agent console ARGS` in 24 rows of 80 columns.
    pub fn console(home: &Home, args: &[&str]) -> Self {
        let master =
            pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        pty::unlockpt(&master).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave =
            rustix::fs::open(pty::ptsname(&master, []).unwrap(), flags, Mode::empty()).unwrap();
        let (rows, cols) = set_size(&slave, 24, 80);
        let screen = Arc::new(Mutex::new(vt100::Parser::new(rows, cols, 0)));
        let end = || slave.try_clone().unwrap();
        let mut command = home.program("setsid");
        command
            .arg("--ctty")
            .arg(&home.binary)
            .arg("console")
            .args(args)
            .env("TERM", "xterm-256color");
        let child = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        let master = File::from(master);
        let (mut output, parser) = (master.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(len @ 1..) = output.read(&mut buffer) {
                parser.lock().unwrap().process(&buffer[..len]);
            }
        });
        Self { child, master, slave, screen }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn text(&self) -> String {
        self.screen.lock().unwrap().screen().contents()
    }

    pub fn press(&self, keys: &str) -> &Self {
        (&self.master).write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    pub fn see(&self, text: &str) -> &Self {
        wait_until(text, || self.text().contains(text));
        self
    }

    /// Waits until the command has taken the keyboard, so that every key goes to the job.
    #[track_caller]
    pub fn await_raw(&self) -> &Self {
        wait_until("raw mode", || !self.echoes());
        self
    }

    pub fn resize(&self, rows: u16, cols: u16) -> &Self {
        let mut screen = self.screen.lock().unwrap();
        let (rows, cols) = set_size(&self.slave, rows, cols);
        screen.set_size(rows, cols);
        self
    }

    /// Takes no more output, as after Ctrl-S.
    pub fn stall(&self) -> &Self {
        termios::tcflow(&self.slave, termios::Action::OOff).unwrap();
        self
    }

    /// Waits for the command to exit, and to leave the terminal as it found it.
    #[track_caller]
    pub fn finish(&mut self, code: i32) -> &Self {
        let status = wait_for("the command to exit", || self.child.try_wait().unwrap());
        assert_eq!(status.code(), Some(code));
        assert!(self.echoes());
        wait_until("the usual screen", || {
            let parser = self.screen.lock().unwrap();
            !parser.screen().alternate_screen() && !parser.screen().hide_cursor()
        });
        self
    }

    fn echoes(&self) -> bool {
        termios::tcgetattr(&self.slave).unwrap().local_modes.contains(LocalModes::ECHO)
    }
}

impl Drop for Terminal {
    #[expect(clippy::print_stderr, reason = "the test harness shows it with the failure")]
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if std::thread::panicking() {
            eprintln!("--- the screen\n{}", self.text());
        }
    }
}

fn set_size(terminal: &OwnedFd, rows: u16, cols: u16) -> (NonZeroU16, NonZeroU16) {
    termios::tcsetwinsize(
        terminal,
        Winsize { ws_row: rows, ws_col: cols, ws_xpixel: 0, ws_ypixel: 0 },
    )
    .unwrap();
    (rows.try_into().unwrap(), cols.try_into().unwrap())
}
