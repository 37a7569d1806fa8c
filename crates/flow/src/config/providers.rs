//! The names of providers, and what to use in place of those that Swift/K had and regatta has not.

use regatta_batch::queue::System;

use super::settings::Provider;

/// Why a word names no provider.
#[derive(Debug, thiserror::Error)]
pub(super) enum ProviderError {
    #[error("there is no provider `{0}`")]
    Unknown(String),
    #[error("the `{name}` provider no longer exists")]
    Retired { name: String, advice: &'static str },
}

impl ProviderError {
    /// What to write instead.
    pub(super) fn advice(&self) -> &'static str {
        match self {
            Self::Unknown(_) => "the providers are local, ssh, slurm, condor, pbs, sge and coaster",
            Self::Retired { advice, .. } => advice,
        }
    }
}

pub(super) fn provider_named(word: &str) -> Result<Provider, ProviderError> {
    let advice = match word {
        "local" | "fork" => return Ok(Provider::Local),
        "slurm" => return Ok(Provider::Batch(System::Slurm)),
        "condor" | "htcondor" => return Ok(Provider::Batch(System::Condor)),
        "pbs" | "torque" => return Ok(Provider::Batch(System::Pbs)),
        "sge" | "gridengine" => return Ok(Provider::Batch(System::GridEngine)),
        "gram" | "gt2" | "gt4" | "gt5" | "globus" | "condor-g" => {
            "GRAM is retired. Reach the cluster with `type: \"coaster\"` and \
             `jobManager: \"ssh:slurm\"`, or a grid with `type: \"condor\"`"
        }
        "coaster-persistent" | "deef" | "falkon" => {
            "use `type: \"coaster\"`, which starts its own workers"
        }
        "cobalt" => "its machines moved to PBS: use `pbs`",
        "ec2-cloud" | "gce-cloud" => {
            "start the machines yourself, and use `jobManager: \"ssh:local\"`"
        }
        _ => return Err(ProviderError::Unknown(word.into())),
    };
    Err(ProviderError::Retired { name: word.into(), advice })
}
