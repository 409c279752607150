//! The decision table: what to do about one tenant object and its host copy.

use super::{marks, object::Object};

/// What has the copy's name on the host.
#[derive(Clone, Copy)]
pub(crate) enum HostSide<'a> {
    Absent,
    Ours(&'a Object),
    Stranger(&'a Object),
}

/// What a kind does with a copy that was made from an earlier object of the same name.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Succession {
    Restamp,
    Replace,
    /// Like `Replace`, but the copy holds data. It may stay for long, so the successor's own deletion does not wait.
    Hold,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step<'a> {
    Nothing,
    NameConflict,
    Terminating(&'a Object, Option<&'a Object>),
    Down(&'a Object),
    Both(&'a Object, &'a Object),
    Up(&'a Object),
    /// The copy's original is gone. The guards still have their say.
    Delete(&'a Object),
}

pub(crate) fn decide<'a>(
    tenant: Option<&'a Object>,
    host: HostSide<'a>,
    succession: Succession,
    syncs_up: bool,
) -> Step<'a> {
    let (ours, stranger) = match host {
        HostSide::Absent => (None, None),
        HostSide::Ours(host) => (Some(host), None),
        HostSide::Stranger(host) => (None, Some(host)),
    };
    if [tenant, ours, stranger].into_iter().flatten().any(marks::controlled_elsewhere) {
        return Step::Nothing;
    }
    match (tenant, ours) {
        // A stranger must not keep an object that never had a copy from finishing its deletion.
        (Some(tenant), _) if stranger.is_some() && !tenant.is_terminating() => Step::NameConflict,
        (Some(tenant), _) if marks::is_frozen(tenant) => Step::Nothing,
        (Some(tenant), Some(host)) if succession != Succession::Restamp && marks::records_another(host, tenant) => {
            let steps_aside = succession == Succession::Hold && tenant.is_terminating();
            if steps_aside { Step::Terminating(tenant, None) } else { Step::Delete(host) }
        }
        (Some(tenant), host) if tenant.is_terminating() => Step::Terminating(tenant, host),
        (Some(tenant), None) => Step::Down(tenant),
        (Some(tenant), Some(host)) => Step::Both(tenant, host),
        (None, Some(host)) if syncs_up => Step::Up(host),
        (None, Some(host)) => Step::Delete(host),
        (None, None) => Step::Nothing,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{HostSide::*, Succession::*, *};
    use crate::plan::testing::{copy_of, object};

    fn name(step: Step<'_>) -> String {
        format!("{step:?}").split('(').next().unwrap().to_owned()
    }

    #[test]
    fn the_first_matching_row_wins() {
        let tenant = |metadata: Value| object(json!({"metadata": metadata}));
        let now = "2026-01-01T00:00:00Z";
        let plain = tenant(json!({}));
        let labelled = tenant(json!({"labels": {marks::CONTROLLED_BY: "pod-syncer"}}));
        let annotated = tenant(json!({"annotations": {marks::CONTROLLED_BY: "other"}}));
        let named_us = tenant(json!({"annotations": {marks::CONTROLLED_BY: "pod-syncer"}}));
        let frozen = tenant(json!({"uid": "uid-2", "annotations": {marks::SKIP_SYNC: "true"}}));
        let leaving = tenant(json!({"deletionTimestamp": now, "annotations": {marks::SKIP_SYNC: "true"}}));
        let successor = tenant(json!({"uid": "uid-2"}));
        let copy = copy_of("Pod", &plain);
        for (row, (tenant, host, succession, expected)) in [
            (Some(&labelled), Absent, Restamp, "Nothing"),
            (Some(&annotated), Ours(&copy), Restamp, "Nothing"),
            (None, Ours(&labelled), Restamp, "Nothing"),
            (Some(&plain), Stranger(&annotated), Restamp, "Nothing"),
            (Some(&named_us), Absent, Restamp, "Down"),
            (Some(&frozen), Stranger(&plain), Restamp, "NameConflict"),
            (None, Stranger(&plain), Restamp, "Nothing"),
            (Some(&frozen), Absent, Restamp, "Nothing"),
            (Some(&frozen), Ours(&copy), Replace, "Nothing"),
            (Some(&successor), Ours(&copy), Replace, "Delete"),
            (Some(&successor), Ours(&copy), Restamp, "Both"),
            (Some(&leaving), Ours(&copy), Replace, "Terminating"),
            (Some(&leaving), Absent, Restamp, "Terminating"),
            (Some(&plain), Ours(&copy), Replace, "Both"),
            (None, Ours(&copy), Restamp, "Delete"),
            (None, Absent, Restamp, "Nothing"),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(name(decide(tenant, host, succession, false)), expected, "case {row}");
        }
        assert_eq!(name(decide(None, Ours(&copy), Restamp, true)), "Up");
        assert_eq!(name(decide(Some(&successor), Ours(&copy), Hold, false)), "Delete");
        let leaving_successor = tenant(json!({"uid": "uid-2", "deletionTimestamp": now}));
        assert!(matches!(decide(Some(&leaving_successor), Ours(&copy), Hold, false), Step::Terminating(_, None)));
        assert!(matches!(decide(Some(&leaving), Stranger(&plain), Replace, false), Step::Terminating(_, None)));
    }
}
