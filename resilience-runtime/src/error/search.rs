//! Finds a policy's error among the causes of another.
//!
//! No downcast sees through `#[error(transparent)]`, or a conversion between `anyhow::Error` and a box: they leave the
//! error that they wrap out of the chain. But each passes `source` on to it. So a search asks every cause for its source,
//! and our error notes that it was asked.

use std::cell::RefCell;
use std::error::Error as StdError;
use std::mem::{ManuallyDrop, replace};

use super::{Error, causes};

enum Search {
    Idle,
    Looking,
    Found(Error),
}

thread_local! {
    /// Holds nothing between searches. With no destructor, it also serves a call in another thread-local's destructor.
    static SEARCH: RefCell<ManuallyDrop<Search>> = const { RefCell::new(ManuallyDrop::new(Search::Idle)) };
}

impl Error {
    /// The outermost one, which may be `error` itself.
    pub(crate) fn among_causes_of(error: &(dyn StdError + 'static)) -> Option<Self> {
        let swap = |next| SEARCH.with_borrow_mut(|search| replace(&mut **search, next));
        let outer = swap(Search::Looking);
        causes(error).for_each(drop);
        if let Search::Found(found) = swap(outer) { Some(found) } else { None }
    }

    pub(super) fn tell_search(&self) {
        SEARCH.with_borrow_mut(|search| {
            if let search @ Search::Looking = &mut **search {
                *search = Search::Found(self.clone());
            }
        });
    }
}
