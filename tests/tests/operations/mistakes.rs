use std::time::Duration;

use resilience::options::Rate;
use resilience::{ConfigError, Registry};

use crate::support::{ConfigFile, FAIL, Served, assert_problems, charge, lookup, paced, pay, pooled, visit};

fn error_of(content: &str) -> ConfigError {
    Registry::builder().config_file(ConfigFile::new(content).path()).build().expect_err(content)
}

#[test]
fn a_wrong_option_gives_its_line_and_the_remedy() {
    for (table, line, words) in [
        ("circuit_breaker.payments", "cooldwon = '1s'", "did you mean `cooldown`?"),
        ("circuit_breaker.payments", "failureRate = 0.5", "did you mean `failure_rate`?"),
        ("circuit_breaker.payments", "size = 1", "the choices are `window`, `min_calls`"),
        ("circuit_breaker.payments", "per = 'host'", "only in an attribute"),
        ("circuit_breaker.payments", "cooldown = 10", "with a unit"),
        ("circuit_breaker.payments", "cooldown = '1.5'", "with a unit"),
        ("circuit_breaker.payments", "cooldown = '1m 30'", "must be a duration"),
        ("circuit_breaker.payments", "cooldown = '1,5s'", "must be a duration"),
        ("circuit_breaker.payments", "cooldown = '-1s'", "must be a duration"),
        ("circuit_breaker.payments", "cooldown = ''", "must be a duration"),
        ("circuit_breaker.payments", "cooldown = '5M'", "lower case"),
        ("circuit_breaker.payments", "cooldown = '0s'", "longer than zero"),
        ("circuit_breaker.payments", "cooldown = 10s", "not valid TOML"),
        ("circuit_breaker.payments", "cooldown = 00:00:10", "`cooldown` takes one number or string"),
        ("circuit_breaker.payments", "cooldown = ['1s']", "one number or string"),
        ("circuit_breaker.payments", "window = { calls = 5 }", "one number or string"),
        ("circuit_breaker.payments", "failure_rate = 50", "such as 0.5 for 50%"),
        ("circuit_breaker.payments", "failure_rate = '0,5'", "such as 2 or 0.5"),
        ("circuit_breaker.payments", "jitter = nan", "from 0.0 to 1.0"),
        ("bulkhead.pool", "limit\u{a0}= 1", r"limit\u{a0}= 1"),
        ("bulkhead.pool", "limit = 0", "from 1 to 1000000"),
        ("bulkhead.pool", "limit = -1", "a whole number"),
        ("bulkhead.pool", "limit = 1.000", "a whole number"),
        ("bulkhead.pool", "limit = true", "a whole number"),
        ("bulkhead.pool", "limit = 99999999999999999999", "a whole number"),
        ("rate_limit.paced", "rate = 100", "such as \"100/s\""),
        ("rate_limit.paced", "rate = '0/s'", "such as \"100/s\""),
        ("rate_limit.paced", "rate = '1/1500us'", "such as \"100/s\""),
    ] {
        let error = error_of(&format!("\u{feff}# é\r\n[{table}]\r\n\r\n{line}\r\n"));
        assert_problems(&error, &[&["policies.toml:4: ", words]]);
    }
}

#[test]
fn a_wrong_table_gives_its_line_and_the_remedy() {
    for (content, words) in [
        ("[circuit-breaker.payments]", "did you mean `circuit_breaker`?"),
        ("[throttle.payments]", "the choices are `fallback`, `timeout`"),
        ("[circuit_breaker.paymnets]", "did you mean `payments`?"),
        ("[circuit_breaker.Payments]", "did you mean `payments`?"),
        ("[bulkhead.elsewhere]", "allow_unused_names()"),
        ("[[bulkhead]]", "`[bulkhead.payments]`"),
        ("bulkhead.limit = 3", "outside a named policy"),
        ("[bulkhead.api.example]\nlimit = 1", "`[bulkhead.\"api.example\"]`"),
        ("[circuit_breaker.payments]\nmin_calls = 5", "could never open"),
        ("[bulkhead.pool]\nper_limit = 5", "has no `per`"),
    ] {
        assert_problems(&error_of(&format!("\n{content}")), &[&["policies.toml:2: ", words]]);
    }
}

#[test]
fn a_repeated_table_or_option_is_not_passed_over() {
    for content in ["[bulkhead.pool]\nlimit = 1\nlimit = 2", "[bulkhead.pool]\nlimit = 1\n[bulkhead.pool]"] {
        assert_problems(&error_of(content), &[&["policies.toml:3: ", "duplicate"]]);
    }
}

#[test]
fn all_mistakes_come_at_once_in_the_order_of_their_lines() {
    let file =
        ConfigFile::new("[retry.lookup]\ndelay = 5\natempts = 1\n\n\n\n\n\n[bulkhead.pol]\nlimit = 0\n[timeouts.x]");
    let builder = Registry::builder().config_file(file.path()).env_from([("RESILIENCE__RETRY__LOOKUP__JITTER", "2")]);
    assert_problems(
        &builder.build().unwrap_err(),
        &[
            &["RESILIENCE__RETRY__LOOKUP__JITTER: "],
            &[":2: ", "with a unit"],
            &[":3: ", "`attempts`?"],
            &[":9: ", "`pool`?"],
            &[":10: ", "from 1 to"],
            &[":11: ", "`timeout`?"],
        ],
    );
}

#[test]
fn a_file_that_is_missing_or_endless_is_named() {
    let missing = ConfigFile::new("").path();
    let error = Registry::builder().config_file(missing).build().unwrap_err();
    assert_problems(&error, &[&["policies.toml: cannot be read"]]);
    assert_problems(&error_of(&" ".repeat((16 << 20) + 1)), &[&["policies.toml: ", "16 MiB"]]);
}

#[test]
fn a_builders_rate_is_never_rounded_into_range() {
    let builder = Registry::builder().rate_limit("paced", |r| r.rate(Rate::new(1, Duration::from_micros(1500))));
    assert_problems(&builder.build().unwrap_err(), &[&["whole milliseconds"]]);
}

#[test]
fn tables_nested_as_deep_as_toml_allows_are_an_error_and_no_overflow_of_the_stack() {
    let key = ["a"; 79].join(".");
    let deep = |depth| format!("{}1{}", format!("{{ {key} = ").repeat(depth), " }".repeat(depth));
    for value in [deep(4), deep(78), format!("[{}]", deep(3)), format!("[{}]", deep(78)), "{ a = [ }, ".repeat(999)] {
        assert_problems(&error_of(&format!("[bulkhead.pool]\nlimit = {value}")), &[&["policies.toml:2: "]]);
    }
}

#[test]
fn a_huge_key_is_refused_without_a_search_for_what_it_meant() {
    let key = "a".repeat(1 << 20);
    for content in [format!("[{key}.pool]"), format!("[bulkhead.{key}]"), format!("bulkhead.pool.{key} = 1")] {
        assert_problems(&error_of(&content), &[&["policies.toml:1: ", "longer than 1024 bytes"]]);
    }
}

#[tokio::test(start_paused = true)]
async fn no_value_of_any_option_panics_in_a_reload_or_in_the_calls_after_it() {
    let values = "0 1 1000000 4294967295 4294967296 18446744073709551615 1e308 1e-320 inf -inf nan -0.0 0ns 1ns 146y \
        18446744073709551615s 0.00000000000000000001s 1/1ms 4294967295/1ms 1/31d 4294967295/31d 1/0s / 1/ é 1µ 1.s";
    let served = Served::new("# empty");
    let calls = async || {
        let _ = tokio::join!(pay(FAIL), visit("a", FAIL), pooled(async {}), paced(), lookup(5), charge("a", Ok(())));
    };
    calls().await;
    let (mut taken, mut refused) = (0, 0);
    for policy in served.registry.snapshot().policies {
        for setting in policy.settings {
            for value in values.split(' ') {
                match served.reload(&format!("{}.{:?}.{} = {value:?}", policy.kind, policy.name, setting.option)) {
                    Ok(()) => taken += 1,
                    Err(_) => refused += 1,
                }
                let _ = tokio::time::timeout(Duration::from_mins(1), calls()).await;
            }
        }
    }
    assert!(taken > 100 && refused > 100, "{taken} and {refused}");
}

#[test]
fn a_duration_that_overflows_is_an_error_in_a_file_and_in_a_variable() {
    for text in [
        "99999999999999999999999s",
        "999999999999years",
        "18446744073709551615s 1000ms",
        "18446744073709551615.5s500ms",
        "18446744073709551615s 1000000µs and more",
    ] {
        assert_problems(&error_of(&format!("timeout.lookup.limit = '{text}'")), &[&[":1: ", "overflows"]]);
        let builder = Registry::builder().env_from([
            ("RESILIENCE__CIRCUIT_BREAKER__PAYMENTS__WINDOW", text),
            ("RESILIENCE__RATE_LIMIT__PACED__RATE", &format!("1/{text}")),
            ("RESILIENCE__TIMEOUT__LOOKUP__LIMIT", text),
        ]);
        assert_problems(&builder.build().unwrap_err(), &[&["WINDOW: "], &["RATE: "], &["LIMIT: ", "overflows"]]);
    }
}
