//! Prints scores as they come, and all ratios at the end.

use crate::race::{Role, Sample, Score};

/// With more spread than this, another run may well give another ratio.
const NOISY: f64 = 0.15;

#[derive(Clone, Copy)]
pub(crate) enum Bound {
    AtMost(f64),
    #[cfg_attr(
        not(any(feature = "sql", feature = "redis")),
        expect(dead_code, reason = "only throughputs have a least")
    )]
    AtLeast(f64),
}

#[derive(Default)]
pub(crate) struct Targets {
    lines: Vec<String>,
    misses: Vec<String>,
}

impl Targets {
    pub(crate) fn check(&mut self, what: &str, measured: f64, bound: Bound) {
        self.judge(what, measured, bound, "");
    }

    /// Checks the median of `sample` over that of `other`.
    pub(crate) fn check_ratio(&mut self, what: &str, sample: &Sample, other: &Sample, bound: Bound) {
        let remark = if sample.spread().max(other.spread()) > NOISY { " (noisy)" } else { "" };
        self.judge(what, sample.median() / other.median(), bound, remark);
    }

    fn judge(&mut self, what: &str, measured: f64, bound: Bound, remark: &str) {
        let (met, target) = match bound {
            Bound::AtMost(most) => (measured <= most, format!("<= {most}")),
            Bound::AtLeast(least) => (measured >= least, format!(">= {least}")),
        };
        self.lines.push(format!("{measured:>8.2}  {what}{remark}"));
        if !met {
            self.misses.push(format!("{measured:>8.2}  {what}: not {target}"));
        }
    }

    pub(crate) fn skip(&mut self, what: &str, why: &str) {
        self.lines.push(format!("{:>8}  {what}: {why}", "skipped"));
    }

    pub(crate) fn print(&self) {
        if !self.lines.is_empty() {
            println!("\nSummary\n{}", self.lines.join("\n"));
        }
    }

    pub(crate) fn ensure_met(&self) -> anyhow::Result<()> {
        anyhow::ensure!(self.misses.is_empty(), "these figures miss their goals:\n{}", self.misses.join("\n"));
        Ok(())
    }
}

/// The ratio column is the first row's time over each row's.
pub(crate) fn print_scores(title: &str, scores: &[Score]) {
    println!("\n{title}");
    println!("  {:<26} {:>10} {:>10} {:>7} {:>10} {:>7}", "", "median ns", "least", "spread", "first/this", "allocs");
    for score in scores {
        let guarantee = match score.role {
            Role::Ours | Role::Plain => String::new(),
            Role::Same => "  same guarantee".to_owned(),
            Role::Weaker(lack) => format!("  weaker: {lack}"),
        };
        println!(
            "  {:<26} {:>10.1} {:>10.1} {:>6.0}% {:>10.2} {:>7.2}{guarantee}",
            score.name,
            score.nanos.median(),
            score.nanos.least(),
            score.nanos.spread() * 100.0,
            scores[0].nanos.median() / score.nanos.median(),
            score.allocations,
        );
    }
}
