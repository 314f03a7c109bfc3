//! Permits that bodies lend to the calls inside them.
//!
//! A body has a loan from its first inner call until it ends, so there are never more loans than calls. A loan has at most
//! one borrower, which can lend in its turn. If a body ends before its borrower, its permit stays with the loan and is
//! freed when the borrower ends. So one permit always covers one chain of nested bodies.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::num::NonZeroU32;

use crate::telemetry::Occupancy;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LoanId(NonZeroU32);

/// What lets a body run. `loan` is there once a call inside the body has asked for it.
#[derive(Debug)]
pub(crate) enum Permit {
    Own { _counted: Occupancy, loan: Option<LoanId> },
    Borrowed { from: LoanId, loan: Option<LoanId> },
}

impl Permit {
    #[inline]
    pub(super) fn loan(&mut self) -> &mut Option<LoanId> {
        let (Self::Own { loan, .. } | Self::Borrowed { loan, .. }) = self;
        loan
    }
}

#[derive(Debug)]
enum Loan {
    Free,
    Lent,
    /// Lent, by a body that has ended.
    Outlived(Permit),
}

#[derive(Debug, Default)]
pub(super) struct Loans {
    open: HashMap<LoanId, Loan>,
    last_id: u32,
}

impl Loans {
    pub(super) fn open(&mut self) -> LoanId {
        loop {
            self.last_id = self.last_id.wrapping_add(1);
            if let Some(id) = NonZeroU32::new(self.last_id).map(LoanId)
                && let Entry::Vacant(unused) = self.open.entry(id)
            {
                unused.insert(Loan::Free);
                return id;
            }
        }
    }

    /// False if it has a borrower, or its body has ended.
    pub(super) fn lend(&mut self, id: LoanId) -> bool {
        let Some(loan @ Loan::Free) = self.open.get_mut(&id) else { return false };
        *loan = Loan::Lent;
        true
    }

    /// The borrower has ended. Gives the lender's permit if the lender has too.
    pub(super) fn take_back(&mut self, id: LoanId) -> Option<Permit> {
        let Loan::Outlived(permit) = std::mem::replace(self.open.get_mut(&id)?, Loan::Free) else { return None };
        self.open.remove(&id);
        Some(permit)
    }

    /// The lender has ended. Gives its permit back, unless a borrower still runs on it.
    pub(super) fn close(&mut self, id: LoanId, permit: Permit) -> Option<Permit> {
        if matches!(self.open.remove(&id), Some(Loan::Lent)) {
            self.open.insert(id, Loan::Outlived(permit));
            return None;
        }
        Some(permit)
    }
}
