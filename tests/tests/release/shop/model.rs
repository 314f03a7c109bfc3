//! The shop's inputs, outcomes and errors.

use std::collections::{BTreeMap, HashMap, HashSet};

use resilience::Uuid;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) cents: u64,
    pub(crate) discount: u64,
    pub(crate) tip: Option<u32>,
    pub(crate) gift: bool,
    pub(crate) note: String,
    pub(crate) coupon: Option<String>,
    pub(crate) dishes: Vec<String>,
    pub(crate) extras: HashMap<String, u32>,
    pub(crate) allergies: HashSet<String>,
    pub(crate) delivery: Delivery,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Delivery {
    #[default]
    Collect,
    Table(u8),
    Courier {
        floor: i8,
        code: Option<u16>,
    },
}

impl Order {
    /// No field is `None`, zero, false or empty.
    pub(crate) fn full() -> Self {
        Self {
            cents: 1250,
            discount: 100,
            tip: Some(75),
            gift: true,
            note: "caf\u{e9}".into(),
            coupon: Some("SPRING".into()),
            dishes: vec!["soup".into(), "bread".into()],
            extras: [("salt".into(), 2), ("oil".into(), 1)].into(),
            allergies: ["nuts".into(), "eggs".into()].into(),
            delivery: Delivery::Courier { floor: -1, code: Some(4711) },
        }
    }

    /// Each is other input than all the rest, if only just.
    pub(crate) fn samples() -> Vec<(&'static str, Self)> {
        let (bare, full) = (Self::default, Self::full);
        vec![
            ("full", full()),
            ("swapped", Self { cents: 100, discount: 1250, ..full() }),
            ("reordered", Self { dishes: vec!["bread".into(), "soup".into()], ..full() }),
            ("no-code", Self { delivery: Delivery::Courier { floor: -1, code: None }, ..full() }),
            ("bare", bare()),
            ("some-zero", Self { tip: Some(0), ..bare() }),
            ("some-empty", Self { coupon: Some(String::new()), ..bare() }),
            ("gift", Self { gift: true, ..bare() }),
            ("empty-dish", Self { dishes: vec![String::new()], ..bare() }),
            ("zero-entry", Self { extras: [("salt".into(), 0)].into(), ..bare() }),
            ("table-zero", Self { delivery: Delivery::Table(0), ..bare() }),
        ]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub(crate) number: u64,
    reference: Uuid,
    rate: f64,
    taxes: BTreeMap<u8, (i64, bool)>,
    order: Order,
}

impl Receipt {
    pub(crate) fn of(order: &Order) -> Self {
        let (reference, taxes) = (Uuid::from_u128(0x1234 << 100), [(7, (-3, false)), (19, (0, true))].into());
        Self { number: u64::MAX, reference, rate: 0.1, taxes, order: order.clone() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Untagged {
    Number(u64),
    Text(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
pub(crate) enum Tagged {
    Paid { cents: u64 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Decline {
    Stolen,
    Funds { short_by: u64 },
}

impl Decline {
    pub(crate) fn of_funds() -> Self {
        Self::Funds { short_by: 50 }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Failed {
    Policy(resilience::ErrorKind),
    Declined(Decline),
    NoAnswer,
    NotSent,
}

impl Failed {
    pub(crate) fn decline(&self) -> Option<Decline> {
        if let Self::Declined(decline) = self { Some(decline.clone()) } else { None }
    }

    pub(crate) fn had_no_effect(&self) -> bool {
        *self == Self::NotSent
    }
}

impl From<resilience::Error> for Failed {
    fn from(error: resilience::Error) -> Self {
        Self::Policy(error.kind())
    }
}

impl From<Decline> for Failed {
    fn from(decline: Decline) -> Self {
        Self::Declined(decline)
    }
}
