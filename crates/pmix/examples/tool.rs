//! Attaches to a launcher on this node and lists its ranks: `tool LAUNCHER_PID`.

use regatta_pmix::{Client, Info, Value, keys};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let launcher = std::env::args().nth(1).ok_or("usage: tool LAUNCHER_PID")?.parse()?;
    let pmix = Client::attach(launcher)?;
    let jobs = pmix.query(keys::QUERY_NAMESPACES, &[])?;
    for job in jobs.as_str().unwrap_or_default().split_terminator(',') {
        let table = pmix.query(keys::QUERY_PROC_TABLE, &[Info::new(keys::NSPACE, job)])?;
        let Value::Array(rows) = table else { continue };
        for row in rows {
            if let Value::ProcInfo(row) = row {
                println!("{job} rank {} on {}, pid {}", row.proc.rank, row.host, row.pid);
            }
        }
    }
    Ok(pmix.finalize()?)
}
