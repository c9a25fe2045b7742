//! How far one back end's logits are from another's.

/// The length of the difference over the length of `expected`. NaN comes without its sign, so that
/// it sorts above every number.
pub fn relative_error(found: &[f32], expected: &[f32]) -> f32 {
    let wrong: f32 = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    (wrong / expected.iter().map(|logit| logit * logit).sum::<f32>()).sqrt().abs()
}
