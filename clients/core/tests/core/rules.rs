//! Rules, their options, and a call's own values.

use rl_client_core::{
    Charges, Error, Identity, OnError, Origin, Outcome, Rule, Rules, Setting, Settings, Target,
    Term, Value,
};

use crate::support::{DAY, Health, NOON, Process, Redis, charges, charges_of};

fn value(setting: Setting, target: Target, text: &str) -> Value {
    Value {
        setting,
        target,
        text: text.into(),
    }
}

fn direct(policy: &str, values: &[Value]) -> Result<Charges, Error> {
    let rules: Rules = policy.parse()?;
    let pairs: Vec<_> = rules
        .iter()
        .map(|rule| ("ada".into(), rule.clone()))
        .collect();
    Charges::direct(&pairs, None, values, NOON)
}

#[test]
fn options_are_read_as_people_type_them() {
    let cases: [(_, &[_], _); 9] = [
        (
            "5/minute",
            &[("ban", " 60.0 "), ("name", "login")],
            "login=5/minute ban 60000ms",
        ),
        (
            "5/minute",
            &[("ban", "1m TO 1d")],
            "5/minute ban 60000ms to 86400000ms",
        ),
        (
            "5/minute",
            &[("ban", "900"), ("shadow", "True")],
            "5/minute shadow",
        ),
        (
            "5/s; 9/day",
            &[("algorithm", " Bucket"), ("cost", "2.0")],
            "5/s bucket cost 2; 9/day bucket cost 2",
        ),
        (
            "9/day in Asia/Tokyo",
            &[("algorithm", "quota")],
            "9/day quota in Asia/Tokyo",
        ),
        (
            "9/month quota",
            &[("periodEnd", "1800100000.5")],
            "9/month quota until 1800100000.500",
        ),
        (
            "3 concurrent",
            &[("lease", "0.5")],
            "3 concurrent lease 500ms",
        ),
        (
            "5/minute",
            &[("scope", "GET/a b")],
            "5/minute on GET/a_b#01c611c259d17970",
        ),
        (
            "5/minute",
            &[("name", "a;b"), ("on_error", "DENY")],
            "a_b#5719af1882356770=5/minute",
        ),
    ];
    for (policy, options, text) in cases {
        assert_eq!(
            Rules::with_options(policy, options, NOON)
                .unwrap()
                .to_string(),
            text
        );
    }
}

#[test]
fn a_bad_option_is_an_error_that_names_it() {
    let far = ((NOON + 400 * DAY) / 1000).to_string();
    for (policy, option, text, cause) in [
        ("5/minute", "ban", "-1", "`ban`"),
        ("5/minute", "ban", "nan", "`ban`"),
        ("5/minute", "ban", "inf", "`ban`"),
        ("5/minute ban 1m", "ban", "5", "twice"),
        ("5/minute", "burst", "0", "burst"),
        ("5/minute", "cost", "1.5", "`cost`"),
        ("5/minute", "name", "", "`name`"),
        ("5/minute", "missing", "maybe", "`missing`"),
        ("5/minute", "algoritm", "log", "no option"),
        ("5/day quota", "zone", "Asia/Atlantis", "unknown time zone"),
        ("5/day quota", "zone", "UTC shadow", "unknown time zone"),
        ("5/day quota", "period_end", &far, "366 days"),
        ("1,000/day", "cost", "1", "comma"),
        ("", "cost", "1", "empty"),
        ("5/minute; 5 per 60s", "cost", "1", "twice"),
    ] {
        let error = Rules::with_options(policy, &[(option, text)], NOON).unwrap_err();
        assert!(
            error.to_string().contains(cause),
            "{policy} {option}={text}: {error}"
        );
    }
}

#[test]
fn whatever_the_module_would_refuse_is_refused_before_any_outage_policy() {
    let far = ((NOON + 400 * DAY) / 1000).to_string();
    let all = |setting, text: &str| [value(setting, Target::All, text)];
    assert!(direct(&format!("9/month quota until {far}"), &[]).is_err());
    assert!(direct("9/month quota", &all(Setting::PeriodEnd, &far)).is_err());
    assert!(direct("3 concurrent", &all(Setting::Limit, "65537")).is_err());
    assert!(direct("9/day burst 1000", &all(Setting::Limit, "1")).is_err());
    assert!(direct("9/day", &all(Setting::Cost, "9007199254740992")).is_err());
    assert!(
        direct(
            "9/day",
            &[value(Setting::Cost, Target::Name("x".into()), "1")]
        )
        .is_err()
    );
    assert!(Rules::new([Rule::new("9/day quota").unwrap().zone("Mars")]).is_err());
}

#[test]
fn the_most_particular_value_wins_and_a_known_policy_keeps_its_text() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    let values = [
        value(Setting::Cost, Target::Position(2), "7"),
        value(Setting::Cost, Target::Name("t".into()), "5"),
        value(Setting::Cost, Target::All, "2"),
        value(Setting::Limit, Target::Name("t".into()), "50.0"),
        value(Setting::Limit, Target::Position(4), " Unlimited"),
    ];
    let hit = direct(
        "9/day; t=9/hour; t=9/minute; 3 concurrent; 1/second",
        &values,
    )
    .unwrap();
    assert!(
        process
            .decide(&mut redis, |limiter| limiter.hit(hit))
            .allowed()
    );
    let policy = "9/day;t=9/hour limit 50;t=9/minute limit 50;3 concurrent lease 60000ms";
    assert_eq!(
        redis.commands,
        [format!(
            "RL.HIT rl:{{id:ada}} {policy} PACKED COSTS 2;5;7;-"
        )]
    );
}

#[test]
fn a_caller_without_any_limit_needs_no_store() {
    let (mut redis, mut process) = (Redis::new(), Process::with(1, OnError::Deny));
    redis.health = Health::Stopped;
    let hit = direct("0/day", &[value(Setting::Limit, Target::All, "inf")]).unwrap();
    let decision = process.decide(&mut redis, |limiter| limiter.hit(hit));
    assert!(decision.allowed() && !decision.degraded());
    assert_eq!(decision.tightest().unwrap().origin, Origin::Unlimited);
}

#[test]
fn several_identities_are_one_command_and_on_a_cluster_all_or_nothing() {
    let hit = || {
        charges_of(&[
            ("ada", "9/day"),
            ("acme", "1/day"),
            ("ada", "9/hour"),
            ("x", "9/day"),
        ])
    };
    for (is_cluster, commands) in [(false, 2), (true, 6)] {
        let (mut redis, mut process) = (Redis::new(), Process::new(1));
        redis.is_cluster = is_cluster;
        assert!(
            process
                .decide(&mut redis, |limiter| limiter.hit(hit()))
                .allowed()
        );
        let denial = process.decide(&mut redis, |limiter| limiter.hit(hit()));
        assert_eq!(denial.refusal().unwrap().rule, "1/day");
        assert_eq!(denial.verdicts()[3].origin == Origin::Skipped, is_cluster);
        assert_eq!([redis.used("ada", "9/"), redis.used("x", "9/")], [2, 1]);
        assert_eq!(redis.commands.len(), commands, "{:?}", redis.commands);
    }
}

#[test]
fn more_rules_than_a_command_takes_are_all_or_nothing_too() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    let mut hit = Charges::default();
    for limit in (1..=70).rev() {
        hit.add(
            &"ada".into(),
            &Rule::new(&format!("{limit}/day")).unwrap(),
            None,
        );
    }
    assert!(
        process
            .decide(&mut redis, |limiter| limiter.hit(hit.clone()))
            .allowed()
    );
    assert!(
        !process
            .decide(&mut redis, |limiter| limiter.hit(hit))
            .allowed()
    );
    assert_eq!(redis.used("ada", ""), 70);
}

#[test]
fn the_reset_is_by_the_servers_clock() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    redis.skew_ms = 1700;
    let record = rl_client_core::Record::from(process.hit(&mut redis, "ada", "9/day quota"));
    let midnight = ((NOON + DAY / 2) / 1000).to_string();
    assert_eq!(
        record.headers(&[]).lines[2],
        ("x-ratelimit-reset", midnight)
    );
}

#[test]
fn the_memory_store_has_every_call_and_sends_nothing() {
    let (mut redis, mut process) = (Redis::new(), Process::of(Settings::default()));
    let (ada, rule) = (Identity::id("ada"), Rule::new("api=2/day quota").unwrap());
    let allowed =
        |process: &mut Process, redis: &mut Redis| process.allowed(redis, 9, "ada", &rule.text());
    assert_eq!(allowed(&mut process, &mut redis), 2);
    process.done(&mut redis, |it| {
        it.override_limit(&ada, &rule, None, 5, Term::Forever)
            .unwrap()
    });
    assert_eq!(allowed(&mut process, &mut redis), 3);
    process.decide(&mut redis, |it| it.uncharge(charges("ada", &rule.text())));
    process.done(&mut redis, |it| it.ban(&ada, 9000, false).unwrap());
    process.done(&mut redis, |it| it.ban(&ada, 1000, true).unwrap());
    let Outcome::Usage(usage) = process.run(&mut redis, |it| it.usage(&ada)) else {
        panic!()
    };
    let row = &usage.rules[0];
    assert_eq!(
        (usage.ban_ms, row.limit, row.used, row.override_ms),
        (9000, 5, 4, None)
    );
    assert_eq!(row.name.as_deref(), Some("api"));
    process.done(&mut redis, |it| it.reset(&ada, &[], None).unwrap());
    assert_eq!(allowed(&mut process, &mut redis), 5);
    process.limiter.clear_memory();
    assert_eq!(allowed(&mut process, &mut redis), 2);
    process.work(&mut redis);
    assert!(redis.commands.is_empty() && process.workers() == 0);
}
