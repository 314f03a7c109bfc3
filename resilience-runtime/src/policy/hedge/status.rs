/// A hedge's state.
///
/// ```
/// use resilience::{Registry, status::Status};
///
/// let registry = Registry::builder().hedge("eta", |h| h).build()?;
/// let eta = registry.hedge("eta")?;
/// let Some(Status::Hedge(status)) = &registry.snapshot().policies[0].status else { panic!() };
/// assert_eq!(status.after_seconds, None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct HedgeStatus {
    /// When the next copy starts. `None` until it has timed enough calls.
    pub after_seconds: Option<f64>,
    /// The extra copies that its budget could pay for now.
    pub available: u32,
    /// Whether its budget is cut, because extra copies seldom win.
    pub backed_off: bool,
}
