//! What the names of MPI's functions and libraries mean.

/// Whether a file is an MPI library or one of its bindings.
pub(crate) fn is_library(file_name: &str) -> bool {
    file_name.starts_with("libmpi") || file_name.starts_with("libfmpi")
}

/// The standard's name, such as `MPI_Recv`, for any spelling of it in C or Fortran.
pub(crate) fn standard_name(symbol: &str) -> Option<String> {
    let lower = symbol.to_ascii_lowercase();
    let of_open_mpi = || lower.strip_prefix("ompi_")?.strip_suffix("_f");
    let name =
        lower.strip_prefix("pmpi_").or_else(|| lower.strip_prefix("mpi_")).or_else(of_open_mpi)?;
    let name = name.trim_end_matches('_').trim_end_matches("ts_large").trim_end_matches("_f08ts");
    let mut letters = name.trim_end_matches("_f08").split('.').next()?.chars();
    Some(format!("MPI_{}{}", letters.next()?.to_ascii_uppercase(), letters.as_str()))
}

/// How an MPI call depends on other ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    /// It returns at once, and programs call it in a loop.
    Polls,
    /// It may be waiting for a file system, a launcher or another job.
    Outside,
    Receive,
    Send,
    /// It completes transfers in either direction.
    Exchange,
    /// It waits for the others, and moves no data.
    Barrier,
    Collective,
    Finalize,
}

impl Wait {
    pub(crate) fn of(call: &str) -> Self {
        let name = call.strip_prefix("MPI_").unwrap_or(call);
        let starts_with_any = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        match name {
            "Finalize" => Self::Finalize,
            "Barrier" => Self::Barrier,
            "Recv" | "Probe" | "Mprobe" | "Mrecv" => Self::Receive,
            "Send" | "Ssend" | "Rsend" | "Bsend" => Self::Send,
            "Wtime" | "Iprobe" | "Improbe" | "Request_get_status" | "Win_test" => Self::Polls,
            _ if starts_with_any(&["Test"]) => Self::Polls,
            _ if starts_with_any(&["File_", "Init", "Session_", "Abort"]) => Self::Outside,
            _ if starts_with_any(&["Comm_spawn", "Comm_accept", "Comm_connect", "Comm_join"]) => {
                Self::Outside
            }
            _ if starts_with_any(&["Wait", "Sendrecv", "Buffer_detach"]) => Self::Exchange,
            _ => Self::Collective,
        }
    }

    pub(crate) fn is_point_to_point(self) -> bool {
        matches!(self, Self::Receive | Self::Send | Self::Exchange)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_bindings_spelling_gives_the_standards_name() {
        for symbol in [
            "PMPI_Comm_dup",
            "mpi_comm_dup_",
            "MPI_COMM_DUP",
            "ompi_comm_dup_f",
            "mpi_comm_dup_f08_",
        ] {
            assert_eq!(standard_name(symbol).as_deref(), Some("MPI_Comm_dup"), "{symbol}");
        }
        assert_eq!(standard_name("ompi_mpi_finalize"), None);
        assert_eq!(standard_name("MPIR_Barrier"), None);
    }
}
