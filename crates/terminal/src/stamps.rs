//! Puts its time before each line of a job's output, for `--timestamps`.

use std::{
    collections::BTreeSet,
    time::{Duration, UNIX_EPOCH},
};

use ac_protocol::Timestamp;

/// The formatter stops at the year 9999, and the time is another machine's.
const MAX_TIME: Timestamp = 253_402_300_799_999;

#[derive(Default)]
pub struct Stamps {
    /// The time of the events that come now. A log from an older agent has none.
    pub time: Option<Timestamp>,
    /// The outputs that are in the middle of a line.
    open: BTreeSet<&'static str>,
}

impl Stamps {
    /// Stamps each line that begins in these bytes of an output.
    pub fn apply(&mut self, output: &'static str, data: &[u8]) -> Vec<u8> {
        let Some(time) = self.time else { return data.into() };
        let time = UNIX_EPOCH + Duration::from_millis(time.clamp(0, MAX_TIME).unsigned_abs());
        let stamp = format!("{} ", humantime::format_rfc3339_millis(time));
        let mut stamped = Vec::new();
        for line in data.split_inclusive(|&byte| byte == b'\n') {
            if self.open.insert(output) {
                stamped.extend(stamp.as_bytes());
            }
            stamped.extend(line);
            if line.ends_with(b"\n") {
                self.open.remove(output);
            }
        }
        stamped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_has_the_time_of_its_first_byte() {
        let mut stamps = Stamps { time: Some(1500), ..Stamps::default() };
        let mut text = stamps.apply("out", b"a\nb");
        stamps.time = Some(2000);
        text.extend(stamps.apply("out", b"c\nd\n"));
        let expected =
            "1970-01-01T00:00:01.500Z a\n1970-01-01T00:00:01.500Z bc\n1970-01-01T00:00:02.000Z d\n";
        assert_eq!(String::from_utf8(text).unwrap(), expected);
    }
}
