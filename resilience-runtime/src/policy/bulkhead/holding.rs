//! Which bulkheads' permits the code that is being polled runs under.
//!
//! A thread has one mark for each such bulkhead, that of the innermost body. A body's poll sets its mark and then puts
//! back what was there, so the table is fixed in size however deep a recursion goes.

use std::cell::Cell;

use super::loans::LoanId;

/// Inside more different bulkheads than this, each further one hides the last.
const MAX_MARKS: usize = 16;

#[derive(Clone, Copy)]
struct Mark {
    /// The instance's address.
    bulkhead: usize,
    loan: Option<LoanId>,
}

struct Marks {
    len: Cell<usize>,
    all: [Cell<Mark>; MAX_MARKS],
}

thread_local! {
    static MARKS: Marks =
        const { Marks { len: Cell::new(0), all: [const { Cell::new(Mark { bulkhead: 0, loan: None }) }; MAX_MARKS] } };
}

impl Marks {
    #[inline]
    fn position(&self, bulkhead: usize) -> Option<usize> {
        self.all.iter().take(self.len.get()).position(|mark| mark.get().bulkhead == bulkhead)
    }
}

/// Holds for one poll of a body that has a permit.
pub(crate) struct Holding<'a> {
    /// In the permit. It learns here of a loan that the poll opened.
    loan: &'a mut Option<LoanId>,
    place: usize,
    hidden: Mark,
    len_before: usize,
}

impl<'a> Holding<'a> {
    #[inline]
    pub(super) fn enter(bulkhead: usize, loan: &'a mut Option<LoanId>) -> Self {
        MARKS.with(|marks| {
            let len_before = marks.len.get();
            // The usual case, in which nothing is searched for or hidden.
            if len_before == 0 {
                marks.len.set(1);
                marks.all[0].set(Mark { bulkhead, loan: *loan });
                return Self { loan, place: 0, hidden: Mark { bulkhead: 0, loan: None }, len_before };
            }
            let place = marks.position(bulkhead).unwrap_or(len_before).min(MAX_MARKS - 1);
            marks.len.set(len_before.max(place + 1));
            let hidden = marks.all[place].replace(Mark { bulkhead, loan: *loan });
            Self { loan, place, hidden, len_before }
        })
    }

    /// The loan of the innermost body that holds a permit of `bulkhead`, if there is such a body. `open` makes its loan.
    #[inline]
    pub(super) fn loan_of(bulkhead: usize, open: impl FnOnce() -> LoanId) -> Option<LoanId> {
        MARKS.with(|marks| {
            let mark = &marks.all[marks.position(bulkhead)?];
            mark.set(Mark { bulkhead, loan: Some(mark.get().loan.unwrap_or_else(open)) });
            mark.get().loan
        })
    }
}

impl Drop for Holding<'_> {
    #[inline]
    fn drop(&mut self) {
        MARKS.with(|marks| {
            if let Some(loan) = marks.all[self.place].replace(self.hidden).loan {
                *self.loan = Some(loan);
            }
            marks.len.set(self.len_before);
        });
    }
}
