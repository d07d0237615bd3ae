//! Computes a schedule's slots, which are the times when it is due. It never reads a clock.

use std::time::Duration;

use ac_protocol::Timestamp;
use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};
use jiff::{
    civil::DateTime,
    tz::{AmbiguousOffset, TimeZone},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Each slot costs two synced writes and a process.
const MIN_INTERVAL_MS: u64 = 1000;
const MAX_INTERVAL_MS: u64 = 366 * 24 * 3600 * 1000;
/// Room for a cron line that lists every minute.
const MAX_TEXT_BYTES: usize = 256;
/// No zone repeats more than a day, and a cron line names each minute at most once.
const MAX_REPEATED_SLOTS: usize = 24 * 60 + 1;

/// A timetable as its author wrote it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ScheduleExpr {
    /// An interval, from 1 second to 366 days.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every_ms: Option<u64>,
    /// A time of day, as `HH:MM`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub daily: Option<String>,
    /// A cron line of five fields, such as `0 9 * * MON-FRI`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    /// An ISO 8601 time. Alone it means once; with `everyMs` it is the first slot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<String>,
    /// An IANA name such as `Europe/Berlin`. By default it is the machine's zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
}

/// A parsed [`ScheduleExpr`].
#[derive(Debug)]
pub enum Timetable {
    Interval { every_ms: i64, first: Option<Timestamp> },
    Calendar(Box<Cron>, TimeZone),
    Once(Timestamp),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScheduleExprError {
    #[error("give one of an interval, a daily time, a cron line or a single time")]
    NotOne,
    #[error("a time, a time zone or a cron line can have at most {MAX_TEXT_BYTES} bytes")]
    TooLong,
    #[error("an interval must be between 1 second and 366 days")]
    Interval,
    #[error("{0:?} is not a time of day; write it as HH:MM, such as 09:30")]
    Daily(String),
    #[error("{0:?} is not a cron line of five fields, such as \"0 9 * * MON-FRI\": {1}")]
    Cron(String, String),
    #[error("{0:?} is not a time; write it as 2030-01-31T09:30, with Z or an offset if need be")]
    Time(String),
    #[error("this machine does not know the time zone {0:?}; give a name such as Europe/Berlin")]
    Zone(String),
    #[error("that time has passed; check its date and its time zone")]
    Past,
    #[error("no date matches that cron line")]
    Never,
}

impl ScheduleExpr {
    pub fn timetable(&self) -> Result<Timetable, ScheduleExprError> {
        let texts = [&self.daily, &self.cron, &self.at, &self.time_zone];
        if texts.into_iter().flatten().any(|text| text.len() > MAX_TEXT_BYTES) {
            return Err(ScheduleExprError::TooLong);
        }
        self.timetable_in(match &self.time_zone {
            Some(name) => TimeZone::get(name).map_err(|_| ScheduleExprError::Zone(name.clone()))?,
            None => TimeZone::try_system().unwrap_or(TimeZone::UTC),
        })
    }

    pub(super) fn timetable_in(&self, zone: TimeZone) -> Result<Timetable, ScheduleExprError> {
        let at = self.at.as_deref().map(|text| parse_time(text, &zone)).transpose()?;
        match (self.every_ms, &self.daily, &self.cron, at) {
            (Some(every_ms @ MIN_INTERVAL_MS..=MAX_INTERVAL_MS), None, None, first) => {
                Ok(Timetable::Interval { every_ms: every_ms.cast_signed(), first })
            }
            (Some(_), None, None, _) => Err(ScheduleExprError::Interval),
            (None, Some(time), None, None) => Ok(Timetable::Calendar(parse_daily(time)?, zone)),
            (None, None, Some(line), None) => Ok(Timetable::Calendar(parse_cron(line)?, zone)),
            (None, None, None, Some(at)) => Ok(Timetable::Once(at)),
            _ => Err(ScheduleExprError::NotOne),
        }
    }
}

impl std::fmt::Display for ScheduleExpr {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let every = self.every_ms.map(|ms| humantime::format_duration(Duration::from_millis(ms)));
        let at = if every.is_some() { "from" } else { "once at" };
        let parts = [
            every.map(|every| format!("every {every}")),
            self.daily.as_ref().map(|time| format!("daily at {time}")),
            self.cron.as_ref().map(|line| format!("cron {line}")),
            self.at.as_ref().map(|time| format!("{at} {time}")),
            self.time_zone.as_ref().map(|zone| format!("({zone})")),
        ];
        f.write_str(&Vec::from_iter(parts.into_iter().flatten()).join(" "))
    }
}

impl Timetable {
    /// The first slot later than `after`. An interval's slots keep in step with `known`, one of
    /// them.
    pub fn slot_after(&self, after: Timestamp, known: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Interval { first: Some(first), .. } if after < *first => Some(*first),
            Self::Interval { every_ms, .. } => {
                after.checked_add(every_ms - after.checked_sub(known)?.rem_euclid(*every_ms))
            }
            Self::Calendar(cron, zone) => {
                // Cron counts whole seconds.
                let second = jiff::Timestamp::from_second(after.div_euclid(1000)).ok()?;
                let next = |local: &DateTime| cron.find_next_occurrence(local, false).ok();
                std::iter::successors(next(&zone.to_datetime(second)), next)
                    .take(MAX_REPEATED_SLOTS)
                    .map_while(|local| timestamp_of(local, zone))
                    .find(|slot| *slot > after)
            }
            Self::Once(at) => Some(*at).filter(|at| *at > after),
        }
    }
}

/// Converts a local time to a timestamp, so that a later local time is never an earlier timestamp.
///
/// A repeated time means its first occurrence. A skipped time means the moment of the clock change.
fn timestamp_of(local: DateTime, zone: &TimeZone) -> Option<Timestamp> {
    let candidates = zone.to_ambiguous_timestamp(local);
    let is_skipped = matches!(candidates.offset(), AmbiguousOffset::Gap { .. });
    let earlier = candidates.earlier().ok()?;
    let moment = if is_skipped { zone.following(earlier).next()?.timestamp() } else { earlier };
    Some(moment.as_millisecond())
}

fn parse_time(text: &str, zone: &TimeZone) -> Result<Timestamp, ScheduleExprError> {
    let text = text.trim();
    let absolute = text.parse().ok().map(jiff::Timestamp::as_millisecond);
    // A local time would parse with its `[zone]`, and ignore it.
    let local = || timestamp_of(text.parse().ok().filter(|_| !text.contains('['))?, zone);
    absolute.or_else(local).ok_or_else(|| ScheduleExprError::Time(text.into()))
}

fn parse_daily(text: &str) -> Result<Box<Cron>, ScheduleExprError> {
    let line = text.trim().split_once(':').and_then(|(hour, minute)| {
        let minute = minute.parse::<u8>().ok().filter(|_| minute.len() == 2)?;
        Some(format!("{minute} {} * * *", hour.parse::<u8>().ok()?))
    });
    line.and_then(|line| parse_cron(&line).ok())
        .ok_or_else(|| ScheduleExprError::Daily(text.into()))
}

fn parse_cron(line: &str) -> Result<Box<Cron>, ScheduleExprError> {
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
    let parsed = parser.parse(line.trim());
    parsed.map(Box::new).map_err(|error| ScheduleExprError::Cron(line.into(), error.to_string()))
}
