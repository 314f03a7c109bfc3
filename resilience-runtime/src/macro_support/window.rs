use std::time::Duration;

use crate::settings::Window;

/// `window = expr`, of either type, in a constant.
///
/// A constant cannot call a trait, so for any other type the missing method's name is the message.
pub struct WindowArgument<T>(pub T);

impl WindowArgument<u32> {
    /// So many calls.
    #[must_use]
    pub const fn must_be_u32_or_duration(self) -> Window {
        Window::Calls(self.0)
    }
}

impl WindowArgument<Duration> {
    /// So much time.
    #[must_use]
    pub const fn must_be_u32_or_duration(self) -> Window {
        Window::Time(self.0)
    }
}
