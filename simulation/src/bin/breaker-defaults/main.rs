//! Prints the breakers of `docs/project/simulations.md`. The peers need the real clock, so it takes eleven minutes.

mod peers;

use std::thread;
use std::time::Duration;

use resilience_simulation::Clock;
use resilience_simulation::scenario::{Attribute, Fault, Refusals, Trial, refusals};

type Run = fn(Trial) -> Refusals;

const COLUMNS: [(&str, Run); 6] = [
    ("resilience, paused clock", |trial| refusals(trial, Clock::Paused, || Attribute)),
    ("resilience", |trial| refusals(trial, Clock::Real, || Attribute)),
    ("recloser", |trial| refusals(trial, Clock::Real, peers::recloser)),
    ("failsafe", |trial| refusals(trial, Clock::Real, peers::failsafe)),
    ("tower-resilience", |trial| refusals(trial, Clock::Real, peers::tower_resilience)),
    ("seatbelt", |trial| refusals(trial, Clock::Real, peers::seatbelt)),
];

/// A fault, the calls a second, and for how many seconds.
type Row = (Fault, f64, u32);

const SLOW_ROWS: [Row; 9] = [
    (Fault::Partial(0.3), 10.0, 600),
    (Fault::Partial(0.4), 10.0, 600),
    (Fault::Partial(0.4), 100.0, 600),
    (Fault::Outages, 1.0, 600),
    (Fault::Outages, 5.0, 600),
    (Fault::Outages, 20.0, 600),
    (Fault::Outages, 100.0, 600),
    (Fault::Dead, 20.0, 630),
    (Fault::Dead, 100.0, 630),
];
const BUSY_ROWS: [Row; 5] = [
    (Fault::Blip(Duration::from_millis(100)), 100.0, 10),
    (Fault::Blip(Duration::from_millis(100)), 1000.0, 10),
    (Fault::Blip(Duration::from_millis(100)), 10_000.0, 10),
    (Fault::Blip(Duration::from_millis(20)), 10_000.0, 10),
    (Fault::Partial(0.4), 1000.0, 60),
];

fn main() {
    let trial = |(fault, per_second, seconds)| Trial { fault, per_second, seconds, seed: 1 };
    println!("| Fault | Calls a second | {} |", COLUMNS.map(|(name, _)| name).join(" | "));
    println!("|---|{}", "--:|".repeat(COLUMNS.len() + 1));
    let mut lag = Duration::ZERO;
    let mut print = |(fault, per_second, _): Row, runs: [Refusals; 6]| {
        println!("| {fault:?} | {per_second} | {} |", runs.map(|run| cell(fault, run)).join(" | "));
        lag = runs.iter().map(|run| run.lag).fold(lag, Duration::max);
    };
    thread::scope(|scope| {
        let slow = SLOW_ROWS.map(|row| (row, COLUMNS.map(|(_, run)| scope.spawn(move || run(trial(row))))));
        // One at a time, so that the processor keeps up.
        for row in BUSY_ROWS {
            print(row, COLUMNS.map(|(_, run)| run(trial(row))));
        }
        for (row, threads) in slow {
            print(row, threads.map(|thread| thread.join().expect("trials do not panic")));
        }
    });
    println!("\nNo call began more than {} ms late.", lag.as_millis());
}

fn cell(fault: Fault, run: Refusals) -> String {
    let percent = |share: f64| if share > 0.0 { format!("{:.1}%", share * 100.0) } else { "none".to_owned() };
    match (fault, run.opened_after) {
        (Fault::Blip(_) | Fault::Partial(_), _) => percent(run.of_all),
        (Fault::Outages, _) => percent(run.of_healthy),
        (Fault::Dead, Some(after)) => format!("{:.1} s, {:.2}%", after.as_secs_f64(), run.failing_passed * 100.0),
        (Fault::Dead, None) => "never opens".to_owned(),
    }
}
