//! Two tenants of one pod-syncer, in one host namespace, used only through their own kubeconfigs.

mod control_planes;
mod extensions;
mod isolation;
mod shop;
mod tenant;
mod token;

use anyhow::Result;
use tests::scenes::step;

use super::site::Site;
use super::{stand_ins, volumes};

pub(super) const TEAMS: &str = "flotilla-e2e-teams";

/// Runs `meanwhile` while a token ages.
pub(super) fn exercise<T>(site: &Site, meanwhile: impl FnOnce() -> Result<T>) -> Result<T> {
    step("Push stand-ins for the control plane's images, and provide volumes");
    stand_ins::push(site)?;
    volumes::provide(site)?;
    site.create_restricted_namespace(TEAMS)?;

    let first = control_planes::install(site)?;
    let token = token::begin(site, &first)?;
    shop::install(site, &first)?;
    shop::resolve_names(&first)?;
    shop::debug(&first)?;
    extensions::are_reached(site, &first)?;
    shop::keep_data(site, &first)?;

    let (server, second) = control_planes::attach(site)?;
    shop::install(site, &second)?;
    shop::resolve_names(&second)?;
    isolation::check(site, &first, &second, &server, &token::mounted(&first)?)?;
    site.detach(TEAMS, second.name)?;
    drop((second, server));

    control_planes::upgrade(site, &first)?;
    let outcome = meanwhile()?;
    token.finish(&first)?;
    shop::read_note(&control_planes::reinstall(site)?)?;
    control_planes::uninstall(site)?;
    Ok(outcome)
}
