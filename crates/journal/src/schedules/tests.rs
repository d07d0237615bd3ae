use ac_protocol::{ErrorCode, Fault, Id, Timestamp};
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::{
    schedule::{GRACE_MS, MAX_HISTORY, MAX_SETBACK_MS},
    *,
};

const HOUR: i64 = 3_600_000;
/// In 2030 its clocks skip 02:00 to 03:00 on 10 March, and repeat 01:00 to 02:00 on 3 November.
const NEW_YORK: &str = "EST5EDT,M3.2.0,M11.1.0";

fn time(text: &str) -> Timestamp {
    text.parse::<jiff::Timestamp>().unwrap().as_millisecond()
}

fn expr(when: Value) -> ScheduleExpr {
    serde_json::from_value(when).unwrap()
}

#[track_caller]
fn assert_slots(when: Value, after: &str, expected: &[&str]) {
    let timetable = expr(when).timetable_in(TimeZone::posix(NEW_YORK).unwrap()).unwrap();
    let slots = std::iter::successors(Some(time(after)), |slot| timetable.slot_after(*slot, *slot));
    let expected: Vec<_> = expected.iter().copied().map(time).collect();
    assert_eq!(slots.skip(1).take(expected.len()).collect::<Vec<_>>(), expected);
}

fn schedule(when: Value, now: Timestamp) -> Schedule {
    let expr = expr(when);
    let plugin = Id::console_plugin();
    Schedule {
        id: "s".parse().unwrap(),
        name: String::new(),
        owner: Owner { pairing: Principal::local(), plugin, is_machine_owner: true },
        signer: None,
        verb: Default::default(),
        body: Default::default(),
        next_at: Some(Schedule::first_slot(&expr, now).unwrap()),
        expr,
        paused: false,
        created_at: now,
        salt: "salt".parse().unwrap(),
        runs: Default::default(),
        in_flight: None,
        history: Default::default(),
    }
}

/// Gives the occurrence that started, if one did.
fn fire(schedule: &mut Schedule, now: Timestamp) -> Option<Occurrence> {
    schedule.advance(now, None, now);
    schedule.in_flight.clone().inspect(|it| schedule.conclude(&it.job, None))
}

fn outcomes(schedule: &Schedule) -> Vec<(FiringOutcome, Timestamp)> {
    schedule.history.iter().rev().map(|firing| (firing.outcome, firing.due_at)).collect()
}

#[test]
fn a_local_time_that_is_skipped_runs_once_as_the_clocks_change() {
    let slots = ["2030-03-09T02:30-05", "2030-03-10T03:00-04", "2030-03-11T02:30-04"];
    assert_slots(json!({ "daily": "02:30" }), "2030-03-09T00:00-05", &slots);
    let slots = ["2030-03-10T01:30-05", "2030-03-10T03:00-04", "2030-03-10T03:30-04"];
    assert_slots(json!({ "cron": "*/30 * * * *" }), "2030-03-10T01:00-05", &slots);
}

#[test]
fn a_local_time_that_is_repeated_runs_once() {
    let daily = json!({ "daily": "1:30" });
    assert_slots(
        daily.clone(),
        "2030-11-03T00:00-04",
        &["2030-11-03T01:30-04", "2030-11-04T01:30-05"],
    );
    assert_slots(daily, "2030-11-03T01:10-05", &["2030-11-04T01:30-05"]);
    let slots = ["2030-11-03T01:30-04", "2030-11-03T02:00-05"];
    assert_slots(json!({ "cron": "*/30 * * * *" }), "2030-11-03T01:00-04", &slots);
}

#[test]
fn an_interval_ignores_the_clocks_and_cron_knows_the_calendar() {
    let slots = ["2030-11-03T01:30-05", "2030-11-03T02:30-05"];
    assert_slots(json!({ "everyMs": HOUR }), "2030-11-03T01:30-04", &slots);
    let slots = ["2030-01-07T09:00-05", "2030-01-08T09:00-05"];
    assert_slots(json!({ "cron": "0 9 * * MON-FRI" }), "2030-01-04T09:00:00.5-05", &slots);
    assert_slots(json!({ "cron": "0 0 29 2 *" }), "2030-01-01T00:00Z", &["2032-02-29T00:00-05"]);
    assert_slots(
        json!({ "at": "2030-07-01 09:00" }),
        "2030-01-01T00:00Z",
        &["2030-07-01T09:00-04"],
    );
}

#[test]
fn an_expression_that_makes_no_sense_says_why() {
    for (when, saying) in [
        (json!({}), "give one of"),
        (json!({ "daily": "09:00", "everyMs": HOUR }), "give one of"),
        (json!({ "everyMs": 999 }), "between 1 second"),
        (json!({ "everyMs": u64::MAX }), "between 1 second"),
        (json!({ "daily": "24:00" }), "HH:MM"),
        (json!({ "daily": "9:5" }), "HH:MM"),
        (json!({ "cron": "* * * * * *" }), "five fields"),
        (json!({ "cron": "0 0 30 2 *" }), "no date"),
        (json!({ "cron": "1,".repeat(200) }), "at most"),
        (json!({ "at": "tomorrow" }), "is not a time"),
        (json!({ "at": "2020-01-01T00:00Z" }), "has passed"),
        (json!({ "daily": "09:00", "timeZone": "Mars/Olympus" }), "time zone"),
    ] {
        let error = Schedule::first_slot(&expr(when), time("2030-01-01T00:00Z")).unwrap_err();
        assert!(error.to_string().contains(saying), "{error}");
    }
}

#[test]
fn after_a_sleep_the_missed_slots_are_skipped_and_the_rest_keep_in_step() {
    let mut hourly = schedule(json!({ "everyMs": HOUR }), 0);
    assert_eq!(fire(&mut hourly, HOUR - 1), None);
    assert!(fire(&mut hourly, HOUR + GRACE_MS).is_some());
    assert_eq!(fire(&mut hourly, 9 * HOUR + GRACE_MS + 1), None);
    assert!(fire(&mut hourly, 12 * HOUR + 5).is_some());
    let started = FiringOutcome::Started;
    let missed = FiringOutcome::Missed;
    let expected = [(started, HOUR), (missed, 2 * HOUR), (missed, 10 * HOUR), (started, 12 * HOUR)];
    assert_eq!((outcomes(&hourly), hourly.next_at), (expected.into(), Some(13 * HOUR)));
}

#[test]
fn a_one_off_runs_once_however_late_and_an_interval_can_have_a_start() {
    let mut once = schedule(json!({ "at": "1970-01-01T01:00Z" }), 0);
    once.paused = true;
    assert_eq!(fire(&mut once, 2 * HOUR), None);
    once.resume(3 * HOUR);
    assert_eq!(fire(&mut once, 999 * HOUR).unwrap().due_at, HOUR);
    assert!(fire(&mut once, 999 * HOUR).is_none() && once.is_finished());

    let mut later = schedule(json!({ "at": "1970-01-02T00:00Z", "everyMs": HOUR }), 0);
    assert_eq!((fire(&mut later, HOUR), later.next_at), (None, Some(24 * HOUR)));
}

#[test]
fn a_clock_that_goes_back_repeats_no_job_and_strands_no_schedule() {
    let mut hourly = schedule(json!({ "everyMs": HOUR }), 100 * HOUR);
    let first = fire(&mut hourly, 101 * HOUR).unwrap();
    assert_eq!(fire(&mut hourly, 101 * HOUR - MAX_SETBACK_MS / 2), None);
    assert_eq!(fire(&mut hourly, 101 * HOUR), None);
    assert_eq!((fire(&mut hourly, 5 * HOUR + 7), hourly.next_at), (None, Some(6 * HOUR)));
    assert_eq!(fire(&mut hourly, 101 * HOUR).unwrap().job, first.job);
}

#[test]
fn a_slot_is_skipped_and_a_manual_run_waits_while_a_job_has_not_ended() {
    let mut hourly = schedule(json!({ "everyMs": HOUR }), 0);
    let job = "j".parse().ok();
    hourly.runs.push_back("trial".parse().unwrap());
    hourly.advance(HOUR, job.clone(), HOUR);
    hourly.advance(HOUR + 1, job, HOUR);
    assert_eq!(
        (outcomes(&hourly), &hourly.in_flight),
        (vec![(FiringOutcome::Overlap, HOUR)], &None)
    );
    assert!(fire(&mut hourly, HOUR + 2).unwrap().run.is_some());
    assert_eq!(hourly.next_at, Some(2 * HOUR));
}

#[test]
fn the_history_is_bounded_and_a_pause_skips_its_slots() {
    let mut hourly = schedule(json!({ "everyMs": HOUR }), 0);
    for hour in 1..=60 {
        hourly.advance(hour * HOUR, None, 0);
        let job = hourly.in_flight.clone().unwrap().job;
        hourly.conclude(&job, Some(Fault::new(ErrorCode::Policy, "no".repeat(9999))));
    }
    assert_eq!(hourly.history.len(), MAX_HISTORY);
    assert!(hourly.history[0].error.as_ref().unwrap().message.len() < 999);
    hourly.paused = true;
    hourly.resume(70 * HOUR + 1);
    assert_eq!(hourly.next_at, Some(71 * HOUR));
}
