//! The variables and parameter files by which users and sites steer mpirun, Hydra, Intel's mpiexec
//! and PALS. Each is obeyed, or named in a warning.

use std::error::Error;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::time::Duration;

use regatta_node::Environment;

use super::library::{Family, Linkage};
use super::parameters;
use crate::fabric::PortRange;
use crate::placement::{BindTo, MapBy, RankBy};
use crate::topology::Level;

/// The beginnings of names that only a launcher reads.
const OF_A_LAUNCHER: [&str; 10] = [
    "rmaps_",
    "hwloc_base_",
    "hwloc_default_",
    "ras_",
    "plm_",
    "odls_",
    "HYDRA_",
    "MPIEXEC_",
    "I_MPI_PIN",
    "I_MPI_HYDRA_",
];
/// The beginnings of those among them that make no difference here. Batch systems and sites set
/// most of them, to tell other launchers how to start their daemons.
const WITHOUT_EFFECT: [&str; 16] = [
    "plm_slurm_",
    "plm_rsh_no_tree_spawn",
    "plm_ssh_no_tree_spawn",
    "plm_rsh_num_concurrent",
    "ras_base_launch_orted_on_hn",
    "rmaps_base_no_oversubscribe",
    "rmaps_base_inherit",
    "hwloc_base_mem_",
    "HYDRA_LAUNCHER_EXTRA_ARGS",
    "HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS",
    "HYDRA_RMK",
    "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS",
    "I_MPI_HYDRA_RMK",
    "I_MPI_HYDRA_BRANCH_COUNT",
    "I_MPI_HYDRA_TOPOLIB",
    "I_MPI_PIN_RESPECT_",
];
/// The beginnings of the variables of Hydra, Intel's mpiexec and PALS.
const VARIABLE_PREFIXES: [&str; 6] =
    ["HYDRA_", "MPIEXEC_", "MPICH_PORT_RANGE", "MPIR_CVAR_CH3_PORT_RANGE", "I_MPI_", "PALS_"];

/// What the settings ask for. A flag on the command line outranks each of them.
#[derive(Debug, Default)]
pub struct LauncherSettings {
    /// As `-n`.
    pub ranks: Option<u32>,
    /// As `--ppn`.
    pub ranks_per_node: Option<u32>,
    /// As `--depth`.
    pub depth: Option<u32>,
    /// As `--map-by`.
    pub map: Option<MapBy>,
    /// As `--rank-by`.
    pub rank_by: Option<RankBy>,
    /// As `--bind-to`.
    pub bind: Option<BindTo>,
    /// As `--oversubscribe`.
    pub oversubscribe: bool,
    /// As `--use-hwthread-cpus`.
    pub threads_as_cores: bool,
    /// As `--report-bindings`.
    pub report_bindings: bool,
    /// As `--hostfile`.
    pub hostfile: Option<PathBuf>,
    /// As `--rankfile`.
    pub rankfile: Option<PathBuf>,
    /// As `--bootstrap`.
    pub bootstrap: Option<String>,
    /// As `--rsh`, but only where nodes are reached by a remote shell anyway.
    pub remote_shell: Option<String>,
    /// Further arguments for ssh.
    pub remote_shell_arguments: Option<String>,
    /// As `--ports`.
    pub ports: Option<PortRange>,
    /// As `--timeout`.
    pub timeout: Option<Duration>,
    /// As `--keep-going`.
    pub keep_going: bool,
    /// As `--tag-output`.
    pub tag_output: bool,
    /// As `--prepend-rank`.
    pub prepend_rank: bool,
    /// As `--output-filename`.
    pub output_folder: Option<String>,
    /// Whether every rank's copy of a message of Open MPI's is shown.
    pub shows_repeats: bool,
    /// Variables for the ranks, each as `NAME=VALUE` or `NAME`.
    pub exported: Vec<String>,
    /// The value of `OMP_NUM_THREADS`.
    pub threads: Option<u32>,
    /// One line for each setting that is not obeyed.
    pub warnings: Vec<String>,
}

fn is_on(value: &str) -> bool {
    !["", "0", "false", "no", "off", "disable", "disabled"].contains(&&*value.to_ascii_lowercase())
}

impl LauncherSettings {
    /// Reads the settings for a program. Open MPI's files count only for its own programs, and the
    /// user's also for those whose library cannot be told.
    pub fn find(env: &Environment, linkage: &Linkage) -> Self {
        let threads = env
            .get(OsStr::new("OMP_NUM_THREADS"))
            .and_then(|list| list.to_str()?.split(',').next()?.trim().parse().ok());
        let mut settings = Self { threads, ..Self::default() };
        if linkage.family() == Some(Family::OpenMpi) {
            for (name, value) in parameters::in_site_files(env, linkage) {
                // The user can do nothing about a site's setting, so it gets no warning.
                if let Err(cause) = settings.obey(&name, &value) {
                    tracing::info!("the site's {name}={value} is not obeyed: {cause}");
                }
            }
        }
        if linkage.family() != Some(Family::Mpich) {
            for (name, value) in parameters::in_user_files(env) {
                settings.obey_or_warn("", &name, &value);
            }
        }
        for prefix in ["PRTE_MCA_", "OMPI_MCA_"] {
            for (name, value) in parameters::in_variables(env, prefix) {
                settings.obey_or_warn(prefix, &name, &value);
            }
        }
        let mut variables = parameters::in_variables(env, "");
        variables.retain(|(name, _)| VARIABLE_PREFIXES.iter().any(|start| name.starts_with(start)));
        // Of Intel's, the switch outranks the domain, which outranks the list. So the first comes last.
        for (name, value) in variables.iter().rev() {
            settings.obey_or_warn("", name, value);
        }
        settings
    }

    fn obey_or_warn(&mut self, prefix: &str, name: &str, value: &str) {
        if let Err(cause) = self.obey(name, value) {
            self.warnings.push(format!("{prefix}{name}={value} is not obeyed: {cause}"));
        }
    }

    fn obey(&mut self, name: &str, value: &str) -> Result<(), Box<dyn Error>> {
        if value.is_empty() || self.obey_placement(name, value)? || self.obey_other(name, value)? {
            return Ok(());
        }
        let begins_with_any = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        if begins_with_any(&OF_A_LAUNCHER) && !begins_with_any(&WITHOUT_EFFECT) {
            return Err("regatta has no such setting".into());
        }
        Ok(())
    }

    /// Says whether the setting is one that places ranks.
    fn obey_placement(&mut self, name: &str, value: &str) -> Result<bool, Box<dyn Error>> {
        let count = || value.parse::<std::num::NonZeroU32>().map(u32::from);
        match name {
            "hwloc_base_binding_policy" | "hwloc_default_binding_policy" | "HYDRA_BINDING" => {
                self.bind = Some(value.parse()?);
            }
            "rmaps_base_mapping_policy" | "rmaps_default_mapping_policy" | "HYDRA_MAPPING" => {
                self.map = Some(value.parse()?);
            }
            "rmaps_base_ranking_policy" | "rmaps_default_ranking_policy" => {
                self.rank_by = Some(value.parse()?);
            }
            "rmaps_base_oversubscribe" => self.oversubscribe = is_on(value),
            "hwloc_base_use_hwthreads_as_cpus" | "hwloc_use_hwthreads_as_cpus" => {
                self.threads_as_cores = is_on(value);
            }
            "hwloc_base_report_bindings" | "rmaps_base_display_map" => {
                self.report_bindings |= is_on(value);
            }
            "orte_rankfile" | "rmaps_rank_file_path" => self.rankfile = Some(value.into()),
            "I_MPI_PIN" if !is_on(value) => self.bind = Some(BindTo::level(Level::Node)),
            "I_MPI_PIN" if self.bind.is_none() => {
                self.bind = Some(BindTo::from_intel_domain("auto", None)?);
            }
            "I_MPI_PIN" => {}
            "I_MPI_PIN_DOMAIN" => self.bind = Some(BindTo::from_intel_domain(value, self.threads)?),
            "I_MPI_PIN_PROCESSOR_LIST" => self.bind = Some(BindTo::from_intel_list(value)?),
            "I_MPI_PIN_ORDER" if ["compact", "range"].contains(&value) => {}
            "I_MPI_PIN_CELL" if value == "core" => {}
            "I_MPI_PERHOST" if value == "allcores" => {}
            "I_MPI_PERHOST" if value == "all" => self.threads_as_cores = true,
            "I_MPI_PERHOST" | "PALS_PPN" | "rmaps_base_n_pernode" => {
                self.ranks_per_node = Some(count()?);
            }
            "PALS_NRANKS" => self.ranks = Some(count()?),
            "PALS_DEPTH" | "rmaps_base_cpus_per_proc" => self.depth = Some(count()?),
            "PALS_CPU_BIND" => self.bind = Some(BindTo::from_pals(value)?),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Says whether the setting is one about nodes, output or the job's end.
    fn obey_other(&mut self, name: &str, value: &str) -> Result<bool, Box<dyn Error>> {
        match name {
            "orte_default_hostfile"
            | "prte_default_hostfile"
            | "HYDRA_HOST_FILE"
            | "I_MPI_HYDRA_HOST_FILE" => self.hostfile = Some(value.into()),
            "plm_rsh_agent" | "plm_ssh_agent" | "orte_rsh_agent" => {
                // Open MPI takes the first of a list such as `ssh : rsh`.
                self.remote_shell = value.split(" : ").next().map(str::to_owned);
            }
            "HYDRA_LAUNCHER_EXEC" | "HYDRA_BOOTSTRAP_EXEC" | "I_MPI_HYDRA_BOOTSTRAP_EXEC" => {
                self.remote_shell = Some(value.into());
            }
            "plm_rsh_args" | "plm_ssh_args" => self.remote_shell_arguments = Some(value.into()),
            "plm" | "HYDRA_LAUNCHER" | "HYDRA_BOOTSTRAP" | "I_MPI_HYDRA_BOOTSTRAP" => {
                self.bootstrap =
                    Some(if name == "plm" && value == "rsh" { "ssh" } else { value }.into());
            }
            "MPIEXEC_PORT_RANGE"
            | "MPICH_PORT_RANGE"
            | "MPIR_CVAR_CH3_PORT_RANGE"
            | "I_MPI_PORT_RANGE"
            | "oob_tcp_dynamic_ipv4_ports" => self.ports = Some(value.parse()?),
            // Hydra's default is -1.
            "MPIEXEC_TIMEOUT" if value.starts_with('-') => {}
            "MPIEXEC_TIMEOUT" | "I_MPI_JOB_TIMEOUT" | "I_MPI_MPIEXEC_TIMEOUT" => {
                self.timeout = Some(regatta_text::parse_duration(value)?);
            }
            "orte_enable_recovery" | "prte_enable_recovery" => self.keep_going = is_on(value),
            "orte_abort_on_non_zero_status" | "prte_abort_on_non_zero_status" => {
                self.keep_going = !is_on(value);
            }
            "orte_tag_output" => self.tag_output = is_on(value),
            "MPIEXEC_PREFIX_DEFAULT" | "PALS_LABEL" => self.prepend_rank = is_on(value),
            "orte_output_filename" => self.output_folder = Some(value.into()),
            "orte_base_help_aggregate"
            | "prte_base_help_aggregate"
            | "opal_base_help_aggregate" => {
                self.shows_repeats = !is_on(value);
            }
            "mca_base_env_list" => self.exported = value.split(';').map(str::to_owned).collect(),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(variables: &[(&str, &str)]) -> LauncherSettings {
        let env = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
        LauncherSettings::find(&env, &Linkage::default())
    }

    #[test]
    fn intels_switch_outranks_its_domain_which_outranks_its_list() {
        let all = [
            ("I_MPI_PIN_PROCESSOR_LIST", "0-3"),
            ("I_MPI_PIN_DOMAIN", "numa"),
            ("I_MPI_PIN", "off"),
        ];
        assert_eq!(settings(&all[..1]).bind, BindTo::from_pals("list:0:1:2:3").ok());
        assert_eq!(settings(&all[..2]).bind, Some(BindTo::level(Level::Numa)));
        assert_eq!(settings(&all).bind, Some(BindTo::level(Level::Node)));
        let hybrid = settings(&[("I_MPI_PIN_DOMAIN", "omp"), ("OMP_NUM_THREADS", "4,2")]);
        assert_eq!(hybrid.bind, "hwthread:4".parse().ok());
    }

    #[test]
    fn a_setting_that_is_not_obeyed_is_named_and_those_of_slurm_are_not() {
        let found = settings(&[
            ("OMPI_MCA_rmaps_base_mapping_policy", "shelf"),
            ("I_MPI_PIN_ORDER", "scatter"),
            ("OMPI_MCA_btl", "self,vader"),
            ("OMPI_MCA_plm_slurm_args", "--external-launcher"),
            ("HYDRA_LAUNCHER_EXTRA_ARGS", "--external-launcher"),
        ]);
        let named = found.warnings.iter().map(|warning| warning.split('=').next().unwrap());
        assert_eq!(
            Vec::from_iter(named),
            ["OMPI_MCA_rmaps_base_mapping_policy", "I_MPI_PIN_ORDER"]
        );
    }
}
