//! When a quota's period ends. The dates were worked out from the calendar, not by the code.

use crate::support::{DAY, HOUR, Store, instant, seconds};

/// Uses the quota up from `start`, and checks that it comes back at each of `ends` and no sooner.
#[track_caller]
fn assert_periods(policy: &str, start: &str, ends: &[&str]) {
    let mut store = Store::at(instant(start));
    for end in ends {
        let left = instant(end) - store.now;
        assert_eq!(store.hit(policy, ""), [1, 0, 0, left, 1], "before {end}");
        store.now += left - 1;
        assert_eq!(store.hit(policy, ""), [0, 0, 1, 1, 1], "just before {end}");
        store.now += 1;
    }
}

fn until(time: &str) -> String {
    format!("until {}", seconds(instant(time)))
}

#[test]
fn periods_are_those_of_utc_by_default() {
    let start = "2027-12-15T13:20Z";
    assert_periods(
        "1/hour quota",
        start,
        &["2027-12-15T14:00Z", "2027-12-15T15:00Z"],
    );
    assert_periods(
        "1/day quota",
        start,
        &["2027-12-16T00:00Z", "2027-12-17T00:00Z"],
    );
    assert_periods(
        "1/week quota",
        start,
        &["2027-12-20T00:00Z", "2027-12-27T00:00Z"],
    );
    assert_periods(
        "1/3mo quota",
        start,
        &["2028-01-01T00:00Z", "2028-04-01T00:00Z"],
    );
    assert_periods(
        "1/year quota",
        start,
        &["2028-01-01T00:00Z", "2029-01-01T00:00Z"],
    );
    let months = [
        "2028-01-01T00:00Z",
        "2028-02-01T00:00Z",
        "2028-03-01T00:00Z",
    ];
    assert_periods("1/month quota", start, &months);
}

#[test]
fn a_month_in_tokyo_ends_on_the_first_there() {
    let ends = [
        "2026-02-01T00:00+09:00",
        "2026-03-01T00:00+09:00",
        "2026-04-01T00:00+09:00",
    ];
    let anchored = format!("in Asia/Tokyo {}", until(ends[0]));
    for zone in ["in Asia/Tokyo", "IN asia/tokyo", "in +09:00", &anchored] {
        assert_periods(&format!("1/month quota {zone}"), "2026-01-31T14:59Z", &ends);
    }
}

#[test]
fn a_day_has_23_or_25_hours_when_the_clocks_change() {
    let policy = "1/day quota in America/New_York";
    let spring = ["2026-03-08T00:00-05:00", "2026-03-09T00:00-04:00"];
    assert_periods(policy, "2026-03-07T12:00Z", &spring);
    let autumn = ["2026-11-01T00:00-04:00", "2026-11-02T00:00-05:00"];
    assert_periods(policy, "2026-10-31T12:00Z", &autumn);
}

#[test]
fn a_midnight_that_is_skipped_or_comes_twice_ends_one_day() {
    let skipped = ["2024-03-10T01:00-04:00", "2024-03-11T00:00-04:00"];
    assert_periods(
        "1/day quota in America/Havana",
        "2024-03-09T12:00Z",
        &skipped,
    );
    let twice = ["2024-11-03T00:00-04:00", "2024-11-04T00:00-05:00"];
    assert_periods("1/day quota in America/Havana", "2024-11-02T12:00Z", &twice);
    // Samoa had no 30 December 2011.
    let no_day = ["2011-12-31T00:00+14:00", "2012-01-01T00:00+14:00"];
    assert_periods(
        "1/day quota in Pacific/Apia",
        "2011-12-29T12:00-10:00",
        &no_day,
    );
}

#[test]
fn a_short_month_does_not_move_a_renewal_on_the_31st() {
    let policy = format!("1/month quota {}", until("2026-01-31T10:00Z"));
    let ends = [
        "2026-01-31T10:00Z",
        "2026-02-28T10:00Z",
        "2026-03-31T10:00Z",
        "2026-04-30T10:00Z",
    ];
    assert_periods(&policy, "2026-01-05T00:00Z", &ends);
    let policy = format!("1/year quota {}", until("2024-02-29T00:00Z"));
    assert_periods(
        &policy,
        "2026-06-01T00:00Z",
        &["2027-02-28T00:00Z", "2028-02-29T00:00Z"],
    );
}

#[test]
fn a_renewal_date_that_arrives_early_or_late_changes_nothing() {
    let (end, next) = ("2026-05-10T00:00Z", "2026-06-10T00:00Z");
    let [old, new] = [end, next].map(|time| format!("2/month quota {}", until(time)));
    for (before, after) in [(&new, &new), (&old, &old)] {
        let mut store = Store::at(instant(end) - 9 * DAY);
        store.hit(&old, "");
        store.now = instant(end) - HOUR;
        assert_eq!(store.hit(before, ""), [1, 0, 0, HOUR, 2]);
        store.now = instant(end) + HOUR;
        assert_eq!(store.hit(after, "")[..2], [1, 1]);
        assert_eq!(store.hit(&new, ""), [1, 0, 0, 31 * DAY - HOUR, 2]);
        assert_eq!(store.hit(&old, "")[0], 0);
    }
}

#[test]
fn the_first_and_the_last_time_have_periods_in_every_zone() {
    for zone in ["+23:59", "-23:59", "Pacific/Kiritimati", "Etc/GMT+12"] {
        for window in ["day", "week", "366d", "month", "year"] {
            for (now, until) in [
                ("0", ""),
                ("99999999999.999", ""),
                ("99999999999", "until 0"),
            ] {
                let policy = format!("1/{window} quota in {zone} {until}");
                let [allowed, _, _, left, _] = Store::new().hit(&policy, &format!("NOW {now}"));
                assert!(allowed == 1 && (1..=367 * DAY).contains(&left), "{policy}");
            }
        }
    }
}
