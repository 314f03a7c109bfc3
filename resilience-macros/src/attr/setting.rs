//! Durations, rates and numbers, as users write them.

use std::panic::catch_unwind;
use std::time::Duration;

use proc_macro2::Literal;
use syn::{Error, Expr, ExprLit, ExprUnary, Lit, LitStr, Result, UnOp, parse_quote};

use crate::expr::{literal, ungrouped};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    Duration,
    Count,
    Number,
    /// A count or a duration.
    Window,
    Rate,
    /// On where it stands alone, or as a `bool` says.
    Switch,
}

#[derive(Clone)]
pub(crate) enum Setting {
    Duration(Duration),
    Rate(u32, Duration),
    /// Goes to the runtime as it is.
    Expr(Box<Expr>),
}

pub(super) fn read(name: &str, unit: Unit, expr: &Expr) -> Result<Setting> {
    let as_written = Ok(Setting::Expr(Box::new(expr.clone())));
    let wrong = |message: String| Err(Error::new_spanned(expr, message));
    if is_negative(expr) {
        return wrong(format!("`{name}` cannot be negative: remove the `-`"));
    }
    let Some(written) = literal(expr) else { return as_written };
    match (unit, written) {
        (Unit::Duration | Unit::Window, Lit::Str(text)) => duration(text).map(Setting::Duration),
        (Unit::Duration, Lit::Int(number)) if number.suffix().is_empty() => {
            wrong(format!("a duration is a string with a unit: write \"{number}ms\" or \"{number}s\""))
        }
        (Unit::Duration | Unit::Window, Lit::Int(number))
            if !number.suffix().starts_with(['u', 'i']) && !number.suffix().is_empty() =>
        {
            wrong(format!("a duration goes in quotes: write \"{number}\""))
        }
        (Unit::Duration | Unit::Window, Lit::Float(number)) if !matches!(number.suffix(), "" | "f32" | "f64") => {
            wrong(format!("a duration goes in quotes: write \"{number}\""))
        }
        (Unit::Duration, _) => wrong("a duration is a string with a unit, such as \"250ms\" or \"2s\"".into()),
        (Unit::Count | Unit::Window, Lit::Int(number)) => match number.base10_parse::<u32>() {
            Ok(_) => as_written,
            Err(_) => wrong(format!("`{name}` is too large: the most that a count can be is {}", u32::MAX)),
        },
        (Unit::Count, _) => wrong(format!("`{name}` takes a whole number without quotes: write `{name} = 10`")),
        (Unit::Window, _) => wrong(format!("`{name}` takes a number of calls or a duration: write `100` or `\"30s\"`")),
        (Unit::Number, Lit::Float(_)) | (Unit::Switch, Lit::Bool(_)) => as_written,
        (Unit::Number, Lit::Int(number)) => {
            let Some(value) = number.base10_parse().ok().filter(|value: &f64| value.is_finite()) else {
                return wrong(format!("`{name}` is too large: write a number such as `0.5`"));
            };
            let mut float = Literal::f64_unsuffixed(value);
            float.set_span(number.span());
            Ok(Setting::Expr(parse_quote!(#float)))
        }
        (Unit::Number, _) => wrong(format!("`{name}` takes a number without quotes, such as `0.5`")),
        (Unit::Switch, _) => wrong(format!("`{name}` is on or off: write it alone, or leave it out")),
        (Unit::Rate, Lit::Str(text)) => rate(text),
        (Unit::Rate, _) => wrong("a rate is a string with a period: write `rate = \"100/s\"`".into()),
    }
}

fn is_negative(expr: &Expr) -> bool {
    match ungrouped(expr) {
        Expr::Unary(ExprUnary { op: UnOp::Neg(_), expr, .. }) => literal(expr).is_some(),
        Expr::Lit(ExprLit { lit: Lit::Int(int), .. }) => int.base10_digits().starts_with('-'),
        _ => false,
    }
}

fn duration(text: &LitStr) -> Result<Duration> {
    let value = text.value();
    parse_duration(&value).ok_or_else(|| {
        let message = if value.trim().parse::<u64>().is_ok() {
            format!("this duration has no unit: write \"{0}ms\" or \"{0}s\"", value.trim())
        } else {
            "this is not a duration: write a number and a unit, such as \"250ms\", \"2s\" or \"1m 30s\"".to_owned()
        };
        Error::new(text.span(), message)
    })
}

fn parse_duration(text: &str) -> Option<Duration> {
    // To humantime a capital `M` is a month, where the user surely meant minutes.
    if text.contains('M') {
        return None;
    }
    // humantime panics where nanoseconds carry into the largest number of seconds.
    match catch_unwind(|| humantime::parse_duration(text)).unwrap_or(Ok(Duration::MAX)) {
        Err(humantime::DurationError::NumberOverflow) if !text.contains('.') => Some(Duration::MAX),
        parsed => parsed.ok(),
    }
}

/// Calls and their period, from `"100/s"` or `"5/10m"`.
fn rate(text: &LitStr) -> Result<Setting> {
    let value = text.value();
    let parsed = value.split_once('/').and_then(|(calls, period)| {
        let period = period.trim();
        let count = if period.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
        Some(Setting::Rate(calls.trim().parse().ok()?, parse_duration(&format!("{count}{period}"))?))
    });
    let message = "this is not a rate: write whole calls and a period, such as \"100/s\", \"600/m\" or \"5/10s\"";
    parsed.ok_or_else(|| Error::new(text.span(), message))
}
