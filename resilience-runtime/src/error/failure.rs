//! The two ways a call fails, and sets of them.

use std::error::Error as StdError;
use std::fmt;

use super::{Error, ErrorKind};

/// Why a call failed: a policy ended it, or the body returned an error.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use resilience::{CircuitBreaker, ErrorKind, Failure};
///
/// let payments = CircuitBreaker::new("payments", |b| b.min_calls(1))?;
/// let charge = || payments.call(async { Err::<(), _>("down") });
/// assert_eq!(charge().await, Err(Failure::Body("down")));
/// assert_eq!(charge().await.unwrap_err().kind(), Some(ErrorKind::CircuitOpen));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure<E> {
    /// A policy refused the call or cut it short.
    Policy(Error),
    /// The body's own error, unchanged.
    Body(E),
}

impl<E> Failure<E> {
    /// The policy's reason, or `None` for the body's own error.
    pub fn kind(&self) -> Option<ErrorKind> {
        match self {
            Self::Policy(error) => Some(error.kind()),
            Self::Body(_) => None,
        }
    }

    /// The error that the function would have returned without a fallback.
    pub fn into_error(self) -> E
    where
        E: From<Error>,
    {
        self.convert(E::from)
    }

    #[inline]
    pub(crate) fn flatten<T>(ran: Result<Result<T, E>, Error>) -> Result<T, Self> {
        ran?.map_err(Self::Body)
    }

    pub(crate) fn convert(self, convert: impl FnOnce(Error) -> E) -> E {
        match self {
            Self::Policy(error) => convert(error),
            Self::Body(error) => error,
        }
    }
}

impl<E> From<Error> for Failure<E> {
    fn from(error: Error) -> Self {
        Self::Policy(error)
    }
}

impl<E: fmt::Display> fmt::Display for Failure<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Policy(error) => error.fmt(f),
            Self::Body(error) => error.fmt(f),
        }
    }
}

impl<E: StdError> StdError for Failure<E> {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match self {
            Self::Policy(error) => error.source(),
            Self::Body(error) => error.source(),
        }
    }
}

/// How an attempt or a whole call ended.
pub(crate) type Outcome<T, E> = Result<T, Failure<E>>;

/// An `on = [..]` list.
#[derive(Clone, Copy, Debug)]
pub struct On(u16);

impl On {
    const BODY: u16 = 1 << 15;

    /// The empty list.
    pub const NOTHING: Self = Self(0);
    /// Every [`ErrorKind`], without the body's errors.
    pub const POLICIES: Self = Self(!Self::BODY);
    /// What `#[retry]` takes by default.
    pub const RETRY: Self =
        Self::NOTHING.body().kind(ErrorKind::Timeout).kind(ErrorKind::InProgress).kind(ErrorKind::Store);
    /// What `#[fallback]` takes by default.
    pub const FALLBACK: Self = Self::NOTHING
        .body()
        .kind(ErrorKind::Timeout)
        .kind(ErrorKind::CircuitOpen)
        .kind(ErrorKind::Overloaded)
        .kind(ErrorKind::RateLimited);

    /// Adds the body's own errors.
    #[must_use]
    pub const fn body(self) -> Self {
        Self(self.0 | Self::BODY)
    }

    /// Adds a policy's error.
    #[must_use]
    pub const fn kind(self, kind: ErrorKind) -> Self {
        Self(self.0 | 1 << kind as u16)
    }

    pub(crate) const fn has(self, kind: ErrorKind) -> bool {
        self.0 & 1 << kind as u16 != 0
    }

    pub(crate) const fn has_body(self) -> bool {
        self.0 & Self::BODY != 0
    }

    /// `when` narrows the body's errors only.
    pub(crate) fn takes<E>(self, failure: &Failure<E>, when: impl FnOnce(&E) -> bool) -> bool {
        match failure {
            Failure::Policy(error) => self.has(error.kind()),
            Failure::Body(error) => self.has_body() && when(error),
        }
    }
}
