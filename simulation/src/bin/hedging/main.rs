//! Prints the manual's table of `#[hedge]` beside the hedges of tower and seatbelt.

mod peers;

use std::time::Duration;

use resilience_simulation::hedging::{Hedger, Ours, Unhedged, overload, slowdown, stalls};
use resilience_simulation::{Bodies, HangUps};

const SEEDS: [u64; 3] = [101, 102, 103];

fn main() {
    println!(
        "| Hedge | Stalls: p99 is lower by | Stalls: extra load | All slow: extra load | Overload: most useful work lost |"
    );
    println!("|---|--:|--:|--:|--:|");
    row("`#[hedge]`, no options", || Ours);
    row("tower, at the 95th percentile", peers::tower);
    row("seatbelt, its default of 500 ms", || peers::seatbelt(Duration::from_millis(500)));
    row("seatbelt, tuned to 15 ms", || peers::seatbelt(Duration::from_millis(15)));
}

fn mean(figure: impl Fn(u64) -> f64) -> f64 {
    SEEDS.map(figure).iter().sum::<f64>() / 3.0
}

fn row<H: Hedger>(name: &str, hedger: impl Fn() -> H + Copy) {
    let lower = mean(|seed| stalls(seed, || Unhedged).p99.div_duration_f64(stalls(seed, hedger).p99));
    let (stalling, slow) =
        (mean(|seed| stalls(seed, hedger).extra_load), mean(|seed| slowdown(seed, hedger).extra_load));
    let mut lost = f64::MIN;
    for load in [1.0, 1.5, 5.0] {
        for bodies in [Bodies::Constant, Bodies::LongTailed] {
            for hang_ups in [HangUps::Honoured, HangUps::Ignored] {
                let cost = |seed| {
                    overload(seed, load, bodies, hang_ups, || Unhedged) - overload(seed, load, bodies, hang_ups, hedger)
                };
                lost = lost.max(mean(cost));
            }
        }
    }
    println!(
        "| {name} | {lower:.0} times | {:.1}% | {:.1}% | {:.1} points |",
        stalling * 100.0,
        slow * 100.0,
        lost * 100.0
    );
}
