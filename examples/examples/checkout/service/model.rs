//! What the service receives and answers.

use std::num::NonZeroU8;

use serde::{Deserialize, Serialize};

use super::CheckoutError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, resilience::Key)]
pub(crate) struct CustomerId(pub(crate) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Dish {
    Pizza,
    Ramen,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Basket {
    pub(crate) dish: Dish,
    pub(crate) portions: NonZeroU8,
}

impl Basket {
    pub(crate) const MAX_PORTIONS: u8 = 100;

    pub(crate) fn validate(&self) -> Result<(), CheckoutError> {
        if self.portions.get() > Self::MAX_PORTIONS { Err(CheckoutError::TooLarge) } else { Ok(()) }
    }

    pub(crate) fn cents(&self) -> u32 {
        let price = match self.dish {
            Dish::Pizza => 1150,
            Dish::Ramen => 1400,
        };
        price * u32::from(self.portions.get())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Charge {
    pub(crate) customer: CustomerId,
    pub(crate) cents: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Receipt(pub(crate) usize);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) basket: Basket,
    pub(crate) receipt: Receipt,
}

/// The message for the kitchen.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct OrderPlaced {
    pub(crate) order_id: i64,
    pub(crate) customer: CustomerId,
    pub(crate) basket: Basket,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Eta {
    Minutes(u32),
    /// "Usually 30 to 45 minutes", for when there is no estimate.
    Usual,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Confirmation {
    pub(crate) order: Order,
    pub(crate) eta: Eta,
    pub(crate) recommendations: Vec<String>,
}
