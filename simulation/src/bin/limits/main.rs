//! Runs every cell of [`resilience_simulation::limits`], and prints those that break a promise and each limiter's worst.
//!
//! The first argument is the seed. Any further ones pick the cells whose name holds each `Word`, and no `-Word`.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::process::ExitCode;
use std::sync::Mutex;
use std::thread;

use resilience_simulation::limits::{Cell, Scale, Verdict};

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let Ok(seed) = arguments.next().map_or(Ok(1), |seed| seed.parse::<u32>()) else {
        eprintln!("the first argument is the seed, which is a whole number");
        return ExitCode::FAILURE;
    };
    let words: Vec<_> = arguments.collect();
    let is_wanted = |name: String| {
        words.iter().all(|word| word.strip_prefix('-').map_or(name.contains(word), |word| !name.contains(word)))
    };
    let cells = Cell::all(Scale::FULL).into_iter().zip(u64::from(seed) << 32..);
    let mut by_limiter = BTreeMap::<String, Vec<(Cell, Verdict)>>::new();
    for (cell, verdict) in run_on_all_cores(cells.filter(|(cell, _)| is_wanted(cell.to_string()))) {
        by_limiter.entry(cell.to_string().split(':').take(1).collect()).or_default().push((cell, verdict));
    }

    println!("\n| Cells | Failing | Most of a ceiling | Fewest served | In the cell |\n|--:|--:|--:|--:|---|");
    for cells in by_limiter.values() {
        let failing = cells.iter().filter(|(_, verdict)| !verdict.holds()).count();
        let peak = cells.iter().map(|(_, verdict)| verdict.peak * 100.0).fold(0.0, f64::max);
        let (cell, worst) = cells.iter().min_by(|a, b| a.1.served.total_cmp(&b.1.served)).expect("it has a cell");
        println!("| {} | {failing} | {peak:.1}% | {:.1}% | {cell} |", cells.len(), worst.served * 100.0);
    }
    if by_limiter.values().flatten().all(|(_, verdict)| verdict.holds()) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// Prints each cell that fails as soon as it is known. The verdicts keep the order of `cells`.
fn run_on_all_cores(cells: impl Iterator<Item = (Cell, u64)> + Send) -> Vec<(Cell, Verdict)> {
    let (cells, verdicts) = (Mutex::new(cells), Mutex::new(BTreeMap::new()));
    let next_cell = || cells.lock().expect("no cell panics").next();
    let work = || {
        while let Some((cell, seed)) = next_cell() {
            let verdict = cell.run(seed);
            if !verdict.holds() {
                println!("{cell}: {:.1}% served, {:.1}% of the ceiling", verdict.served * 100.0, verdict.peak * 100.0);
            }
            verdicts.lock().expect("no cell panics").insert(seed, (cell, verdict));
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(work);
        }
    });
    verdicts.into_inner().expect("no cell panics").into_values().collect()
}
