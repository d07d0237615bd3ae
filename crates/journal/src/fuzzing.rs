//! Fuzz targets for this crate's parsers.

use ac_fuzz::Target;

use crate::schedules::ScheduleExpr;

/// Just before clocks in Europe go forward.
const NOW: i64 = 1_774_745_000_000;

pub fn targets() -> Vec<Target> {
    let schedules = [
        r#"{"cron":"*/5 2 1-31 MAR,4 MON-FRI","timeZone":"Europe/Berlin"}"#,
        r#"{"daily":"02:30","timeZone":"UTC"}"#,
        r#"{"everyMs":1000,"at":"2030-01-01T00:00:00+01:00"}"#,
    ];
    vec![Target::bytes("schedule", &schedules, |json| {
        let Ok(expression) = serde_json::from_slice::<ScheduleExpr>(json) else { return };
        if let Ok(timetable) = expression.timetable() {
            assert!(timetable.slot_after(NOW, 0).is_none_or(|slot| slot > NOW), "{expression}");
        }
    })]
}

#[test]
fn seeds_and_their_mutations_pass() {
    ac_fuzz::check_targets(targets());
}
