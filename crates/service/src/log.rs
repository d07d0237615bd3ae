//! The service's own log, in a few files of bounded size.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use ac_config::Folders;

const MAX_FILE_BYTES: u64 = 4 << 20;
const FILES: usize = 4;

/// Appends to the log. Each write opens it anew, so that a daemon and an upgrader can share it.
#[derive(Clone)]
pub struct Log {
    dir: PathBuf,
    max_file_bytes: u64,
}

impl Log {
    pub fn of(folders: &Folders) -> Self {
        Self { dir: folders.state.join("logs"), max_file_bytes: MAX_FILE_BYTES }
    }

    pub fn path(&self) -> PathBuf {
        self.file(0)
    }

    /// Reads the last lines, oldest first.
    pub fn tail(&self, count: usize) -> Vec<String> {
        let mut lines = Vec::new();
        for age in 0..FILES {
            if lines.len() >= count {
                break;
            }
            let bytes = fs::read(self.file(age)).unwrap_or_default();
            lines.extend(String::from_utf8_lossy(&bytes).lines().rev().map(String::from));
        }
        lines.into_iter().take(count).rev().collect()
    }

    fn file(&self, age: usize) -> PathBuf {
        self.dir.join(if age == 0 { "agent.log".into() } else { format!("agent.{age}.log") })
    }

    fn is_full(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|file| file.len() >= self.max_file_bytes)
    }
}

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.is_full(&self.path()) {
            for age in (1..FILES).rev() {
                let _ = fs::rename(self.file(age - 1), self.file(age));
            }
        }
        let open = || File::options().append(true).create(true).open(self.path());
        let mut file = open()
            .or_else(|_| ac_os::files::create_private_dir(&self.dir).and_then(|()| open()))?;
        file.write_all(line).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_is_bounded_and_its_tail_spans_its_files() {
        let dir = tempfile::tempdir().unwrap();
        let mut log = Log { dir: dir.path().join("logs"), max_file_bytes: 50 };
        (1000..2000).for_each(|number| log.write_all(format!("{number}\n").as_bytes()).unwrap());
        let numbers =
            |range: std::ops::Range<u32>| range.map(|it| it.to_string()).collect::<Vec<_>>();
        assert_eq!(log.tail(25), numbers(1975..2000));
        assert_eq!(log.tail(1000), numbers(1960..2000));
    }
}
