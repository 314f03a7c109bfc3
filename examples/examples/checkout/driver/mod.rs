//! Plays each scene against both services at once, so that they share the machine's load too.

mod books;
mod customer;
mod explore;
mod lag;
mod process;
mod scenes;
mod stage;
mod table;
mod tally;
mod verdict;

use std::io::{self, Write};

use tokio::time::Instant;

pub(crate) use self::books::Books;
pub(crate) use self::explore::explore;
pub(crate) use self::lag::with_worst_lag;
#[cfg(test)]
pub(crate) use self::process::SETTINGS;
pub(crate) use self::process::{CHILD_FLAG, Version, be_the_service};
use self::scenes::{SCENES, Scene};
pub(crate) use self::stage::Stage;
pub(crate) use self::table::print_table;
use self::tally::Tally;
pub(crate) use self::verdict::failures;

/// What one scene measured.
pub(crate) struct Comparison {
    scene: &'static Scene,
    without: Tally,
    with: Tally,
}

pub(crate) async fn play(without: &mut Stage, with: &mut Stage) -> anyhow::Result<Vec<Comparison>> {
    println!("Two checkouts, one without and one with the attributes, meet the same faults and customers.\n");
    let mut played = Vec::new();
    let mut first_customer = 0;
    for (number, scene) in (1..).zip(SCENES) {
        let noun = if scene.customers == 1 { "customer" } else { "customers" };
        print!("[{number:>2}/{}] {:<54}{:>3} {noun:<10}", SCENES.len(), scene.title, scene.customers);
        let _ = io::stdout().flush();
        let start = Instant::now();
        played.push((scene, tokio::try_join!(without.play(scene, first_customer), with.play(scene, first_customer))?));
        println!("{:>5.1} s", start.elapsed().as_secs_f64());
        first_customer += scene.customers;
    }

    // Read last, so that a charge that lands after its scene is counted too.
    let books =
        tokio::try_join!(Books::settled(without.folder(), &without.fakes), Books::settled(with.folder(), &with.fakes))?;
    let compare = |(scene, (without, with)): (_, (_, _))| Comparison {
        scene,
        without: Tally::new(&without, &books.0),
        with: Tally::new(&with, &books.1),
    };
    Ok(played.into_iter().map(compare).collect())
}
