//! Configuration in all of Swift's forms. Each form is read into one tree of `swift.conf` keys,
//! and a [`Config`] is read from that.

mod hocon;
pub(crate) mod keys;
mod legacy;
mod load;
mod properties;
mod providers;
mod reader;
pub(crate) mod requirements;
mod script_names;
mod settings;
mod site_reader;
mod text;
mod tree;
mod values;

pub use load::{Request, from_text, load};
pub(crate) use properties::modern_key;
pub use script_names::ScriptNames;
pub use settings::{AppConfig, Clustering, Config, PilotSettings, Provider, SiteConfig, Staging};
pub(crate) use text::{read_text, variable};
pub use values::parse_time;
