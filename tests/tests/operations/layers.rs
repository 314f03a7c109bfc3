use resilience::options::Source;
use resilience::{ErrorKind, PolicyKind, Registry, Settings};
use resilience_tests::{kind_of, secs};
use serde::Deserialize;

use crate::support::{ConfigFile, Served, assert_problems, assert_setting, lookup};

#[derive(Debug, Deserialize)]
struct Application {
    port: u16,
    #[serde(default)]
    resilience: Settings,
}

#[tokio::test(start_paused = true)]
async fn a_file_changes_what_calls_do() {
    let _served = Served::new("[timeout.lookup]\nlimit = '50ms'\n[retry.lookup]\nattempts = 3\ndelay = '1s'");
    let began = tokio::time::Instant::now();
    assert_eq!(kind_of(&lookup(51).await), Some(ErrorKind::Timeout));
    assert_eq!(began.elapsed().as_millis(), 3 * 50 + 1000 + 2000);
}

#[test]
fn each_field_comes_from_the_highest_layer_that_sets_it_in_any_order_of_calls() {
    let file = ConfigFile::new("[circuit_breaker.payments]\nprobes = 6\ncooldown = '40s'");
    let registry = Registry::builder()
        .env_from([("RESILIENCE__CIRCUIT_BREAKER__PAYMENTS__COOLDOWN", "50s")])
        .config_file(file.path())
        .circuit_breaker("payments", |b| b.jitter(0.1).probes(5).cooldown(secs(20)))
        .build()
        .unwrap();
    assert_setting(&registry, "payments", "failure_rate", "0.5", Source::Default);
    assert_setting(&registry, "payments", "window", "4", Source::Attribute);
    assert_setting(&registry, "payments", "jitter", "0.1", Source::Builder);
    assert_setting(&registry, "payments", "probes", "6", Source::File);
    assert_setting(&registry, "payments", "cooldown", "50s", Source::Env);
}

#[test]
fn a_later_file_overrides_only_the_fields_that_it_sets() {
    let base = ConfigFile::new("circuit_breaker.payments = { probes = 6, window = '30s' }");
    let local = ConfigFile::new("circuit_breaker.payments.probes = 7");
    let registry = Registry::builder().config_file(base.path()).config_file(local.path()).build().unwrap();
    assert_setting(&registry, "payments", "probes", "7", Source::File);
    assert_setting(&registry, "payments", "window", "30s", Source::File);
}

#[test]
fn settings_sit_in_an_applications_own_toml_and_json() {
    let toml = "port = 80\n[resilience.circuit_breaker.payments]\ncooldown = '1m 30s'\nfailure_rate = 1";
    let json =
        r#"{"port": 80, "resilience": {"circuit_breaker": {"payments": {"cooldown": "90s", "failure_rate": 1.0}}}}"#;
    for application in [toml::from_str::<Application>(toml).unwrap(), serde_json::from_str(json).unwrap()] {
        assert_eq!(application.port, 80);
        let registry = Registry::builder().settings(application.resilience).build().unwrap();
        assert_setting(&registry, "payments", "cooldown", "90s", Source::File);
        assert_setting(&registry, "payments", "failure_rate", "1.0", Source::File);
    }
}

#[test]
fn an_applications_own_parser_reports_every_mistake_in_the_settings() {
    let json =
        r#"{"port": 80, "resilience": {"bulkhead": {"pool": {"limt": 1, "queue": 1, "queue": 2, "reserve": null}}}}"#;
    let error = serde_json::from_str::<Application>(json).unwrap_err().to_string();
    for words in ["did you mean `limit`?", "`queue` is set twice", "`reserve` takes one number or string"] {
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn the_registry_checks_the_names_in_settings() {
    let settings = toml::from_str("bulkhead.pol.limit = 1").unwrap();
    assert_problems(&Registry::builder().settings(settings).build().unwrap_err(), &[&["did you mean `pool`?"]]);
}

#[test]
fn a_shared_file_may_name_other_services_policies_once_that_is_allowed() {
    let file = ConfigFile::new("bulkhead.theirs.limit = 1\ncircuit_breaker.payments.probes = 2");
    let registry = Registry::builder().config_file(file.path()).allow_unused_names().build().unwrap();
    assert_setting(&registry, "payments", "probes", "2", Source::File);
}

#[test]
fn a_declared_name_needs_no_attribute() {
    let file = ConfigFile::new("[circuit_breaker.'api.example']\nprobes = 2");
    let builder = Registry::builder().declare(PolicyKind::CircuitBreaker, "api.example");
    assert_setting(&builder.config_file(file.path()).build().unwrap(), "api.example", "probes", "2", Source::File);
}

#[test]
fn files_as_editors_save_them_read_like_clean_ones() {
    let text = "# Délai réglé à la main\n[circuit_breaker.payments]\ncooldown = \"7s\" # über\n";
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = text.chars().map(|c| u8::try_from(c).unwrap()).collect();
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes();
    for bytes in [text.as_bytes().to_vec(), windows, utf16, latin1] {
        assert_setting(&Served::new(bytes).registry, "payments", "cooldown", "7s", Source::File);
    }
}

#[test]
fn a_snapshots_values_can_be_written_back_into_a_file() {
    for written in ["250us", "1.5ms", "1s 1ns", "90m", "2days", "18446744073709551615s 999ms"] {
        let served = Served::new(format!("circuit_breaker.payments.cooldown = '{written}'"));
        served.registry.circuit_breaker("payments").unwrap();
        let before = served.registry.snapshot();
        let cooldown = before.policies[0].settings.iter().find(|setting| setting.option == "cooldown").unwrap();
        served.reload(&format!("circuit_breaker.payments.cooldown = '{}'", cooldown.value.as_ref().unwrap())).unwrap();
        assert_eq!(served.registry.snapshot(), before);
    }
}
