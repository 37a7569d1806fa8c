//! Choosing the kind of site that a configuration describes.

use crate::config::{Config, SiteConfig};
use crate::local::{LocalSite, OpenError};
use crate::remote;
use crate::site::{Context, Site};

/// Opens one of the run's sites. A remote one connects in the background.
pub(crate) fn open_site(
    config: &Config,
    site: &SiteConfig,
    context: Context,
) -> Result<Box<dyn Site>, OpenError> {
    Ok(if site.is_local() {
        Box::new(LocalSite::open(site, context)?)
    } else {
        remote::open(config, site, context)
    })
}
