//! A job that grows by a Slurm node, works there, lends the node, reclaims it and gives it
//! back. Inside an allocation: `regatta run -n 1 malleable`.

use std::time::Duration;

use regatta_pmix::{Allocation, App, Client, Info, Infos, Status, keys};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pmix = Client::connect()?;
    if let Ok(node) =
        pmix.get(pmix.me(), keys::SPAWNED, &[]).and(pmix.get(pmix.me(), keys::HOSTNAME, &[]))
    {
        println!("working on {}", node.as_str().unwrap_or_default());
        return Ok(pmix.finalize()?);
    }
    let granted = pmix.allocate(Allocation::Extend, &[Info::new(keys::ALLOC_NUM_NODES, 1u64)])?;
    let node = granted.text(keys::ALLOC_NODE_LIST).ok_or("no node was named")?;
    let that_node = Info::new(keys::ALLOC_NODE_LIST, node);
    println!("grew by {node}");

    let command = std::env::current_exe()?.to_string_lossy().into_owned();
    let worker =
        App { command, count: 1, infos: vec![Info::new(keys::HOST, node)], ..App::default() };
    pmix.subscribe(&[Status::JOB_END])?;
    pmix.spawn(&[worker], &[Info::new(keys::NOTIFY_COMPLETION, true)])?;
    pmix.next_event(Duration::from_secs(600))?;

    pmix.allocate(Allocation::Release, &[that_node.clone(), Info::new(keys::ALLOC_LEND, true)])?;
    println!("lent {node}");
    pmix.allocate(Allocation::Reacquire, &[])?;
    println!("reclaimed {node}");
    pmix.allocate(Allocation::Release, &[that_node])?;
    println!("gave back {node}");
    Ok(pmix.finalize()?)
}
