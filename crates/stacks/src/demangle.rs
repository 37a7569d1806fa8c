//! From a linker's symbol to the name in the source.

/// Characters that are kept of a name. C++ templates make names of many kilobytes.
const LONGEST_NAME: usize = 200;

/// The name of a C++, Rust or Fortran function without its parameters. Other names stay.
pub(crate) fn demangle(symbol: &str) -> String {
    // A symbol's version, as in `read@GLIBC_2.2.5`, is no part of the name.
    let symbol = symbol.split('@').next().unwrap_or(symbol);
    let name = rust(symbol).or_else(|| cpp(symbol)).or_else(|| fortran(symbol));
    let name = name.as_deref().unwrap_or(symbol);
    regatta_text::printable(name).chars().take(LONGEST_NAME).collect()
}

fn rust(symbol: &str) -> Option<String> {
    let name = rustc_demangle::try_demangle(symbol).ok()?;
    Some(format!("{name:#}"))
}

fn cpp(symbol: &str) -> Option<String> {
    // The demangler also takes the code of a bare type, and would turn `f` into `float`.
    if !symbol.starts_with("_Z") {
        return None;
    }
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    cpp_demangle::Symbol::new(symbol).ok()?.demangle(&options).ok()
}

/// A module's procedure as gfortran, Intel's compilers and flang spell it.
fn fortran(symbol: &str) -> Option<String> {
    let gnu = || symbol.strip_prefix("__")?.split_once("_MOD_");
    let intel = || symbol.strip_suffix('_')?.split_once("_mp_");
    let flang = || symbol.strip_prefix("_QM")?.split_once('P');
    let (module, procedure) = gnu().or_else(intel).or_else(flang)?;
    Some(format!("{module}::{procedure}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpp_names_lose_their_parameters_and_c_names_stay() {
        assert_eq!(demangle("_ZN9LAMMPS_NS9PairLJCut7computeEii"), "LAMMPS_NS::PairLJCut::compute");
        assert_eq!(demangle("f"), "f");
    }

    #[test]
    fn each_fortran_compilers_names_show_module_and_procedure() {
        for symbol in ["__grid_MOD_swap_halo", "grid_mp_swap_halo_", "_QMgridPswap_halo"] {
            assert_eq!(demangle(symbol), "grid::swap_halo");
        }
    }
}
