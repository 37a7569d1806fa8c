//! Sites on batch systems and other hosts.

use crate::config::SiteConfig;
use crate::site::{Context, Site};

/// Opens any site that is not plain local execution.
pub(crate) fn open(site: &SiteConfig, _context: Context) -> Result<Box<dyn Site>, String> {
    Err(format!("the site `{}` is not local, and only local sites can be used", site.name))
}
