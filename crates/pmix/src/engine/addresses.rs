//! How ranks are led to the server.

use crate::process::Proc;

/// The release of libpmix that the server says it is. Clients choose their behaviour by it.
pub const VERSION: &str = "4.2.2";

/// The variables that lead a rank to the server at `uri`, by PMIx.
pub fn environment(uri: &str, rank: &Proc, host: &str) -> Vec<(&'static str, String)> {
    vec![
        ("PMIX_NAMESPACE", rank.nspace.clone()),
        ("PMIX_RANK", rank.rank.to_string()),
        // A library takes the newest suffix that it knows, and speaks that encoding.
        ("PMIX_SERVER_URI41", uri.to_owned()),
        ("PMIX_SERVER_URI3", uri.to_owned()),
        // Otherwise libpmix expects a store in shared memory.
        ("PMIX_GDS_MODULE", "hash".to_owned()),
        ("PMIX_SECURITY_MODE", "native".to_owned()),
        ("PMIX_BFROP_BUFFER_TYPE", "PMIX_BFROP_BUFFER_NON_DESC".to_owned()),
        ("PMIX_VERSION", VERSION.to_owned()),
        ("PMIX_HOSTNAME", host.to_owned()),
        // Otherwise Open MPI 4 silently runs as separate worlds of one rank.
        ("OMPI_MCA_schizo", "^orte,slurm,alps,flux,jsm,moab".to_owned()),
    ]
}

/// The address of a server that listens on a loopback port.
pub fn uri(server: &Proc, port: u16) -> String {
    format!("{}.{};tcp4://127.0.0.1:{port}", server.nspace, server.rank)
}
