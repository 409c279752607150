//! Decides whether the Deployment's count is ours to set or an autoscaler's.

use crate::api::ExternalCounts;

/// The counts to remember if the count is not ours. Deleting an autoscaler does not hand the count back, which
/// could shrink a busy service at once; editing `spec.replicas` afterwards does.
pub(crate) fn external_counts(
    is_targeted: bool,
    spec: i32,
    live: Option<i32>,
    remembered: Option<ExternalCounts>,
) -> Option<ExternalCounts> {
    let is_external = is_targeted || remembered.is_some_and(|counts| counts.spec == spec);
    is_external.then(|| ExternalCounts { live: live.or(remembered.map(|counts| counts.live)).unwrap_or(spec), spec })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_comes_back_only_with_an_edit_after_the_autoscaler_is_gone() {
        let counts = |live, spec| Some(ExternalCounts { live, spec });
        assert_eq!(external_counts(false, 2, Some(7), None), None);
        assert_eq!(external_counts(true, 2, None, None), counts(2, 2));
        assert_eq!(external_counts(true, 3, Some(7), counts(5, 2)), counts(7, 3));
        assert_eq!(external_counts(true, 3, None, counts(7, 3)), counts(7, 3));
        assert_eq!(external_counts(false, 3, Some(7), counts(7, 3)), counts(7, 3));
        assert_eq!(external_counts(false, 4, Some(7), counts(7, 3)), None);
    }
}
