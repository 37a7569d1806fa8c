//! Lets PMIx tools, such as debuggers, read ranks' output and write their input.

use regatta_pmix::engine::{Answer, Channels, ForwardedOutput, OutputRequest};
use regatta_pmix::{Proc, Rank, Status};

use super::interface::{Caller, DONE, Reply, Served};
use super::pending::OutputReader;
use super::state::Head;
use crate::message::{Order, Stream};
use crate::spec::JobId;

impl Head {
    /// Serves `PMIx_IOF_pull`.
    pub(super) fn pull_output(&mut self, caller: &Caller, request: OutputRequest) -> Served {
        if request.sources.iter().any(|source| self.job_named(&source.nspace).is_none()) {
            return Err(Status::NOT_FOUND);
        }
        let handler = request.handler;
        self.output_readers.push(OutputReader {
            node: caller.node,
            tool: caller.proc.clone(),
            request,
        });
        Ok(Reply::Now(Answer::OutputHandler(handler)))
    }

    /// Serves `PMIx_IOF_deregister`.
    pub(super) fn stop_output(&mut self, caller: &Caller, handler: u64) -> Served {
        self.output_readers
            .retain(|reader| reader.tool != caller.proc || reader.request.handler != handler);
        DONE
    }

    pub(super) fn copy_output_to_tools(
        &mut self,
        job: JobId,
        rank: Rank,
        stream: Stream,
        bytes: &[u8],
    ) {
        let channel = if stream == Stream::Out { Channels::STDOUT } else { Channels::STDERR };
        let mut orders = Vec::new();
        for OutputReader { node, tool, request } in &self.output_readers {
            let source = self.jobs[&job].launch.proc(rank);
            if request.channels.includes(channel)
                && request.sources.iter().any(|it| it.covers(&source))
            {
                let output = ForwardedOutput {
                    tool: tool.clone(),
                    handler: request.handler,
                    source,
                    channel,
                    bytes: bytes.to_vec(),
                };
                orders.push((*node, Order::ToolOutput(output)));
            }
        }
        for (node, order) in orders {
            self.order(node, order);
        }
    }

    /// Serves `PMIx_IOF_push`. The bytes go to the ranks of the targets' jobs that read standard
    /// input, and no bytes end that input.
    pub(super) fn push_input(&mut self, targets: &[Proc], bytes: &[u8]) -> Served {
        let mut jobs = Vec::new();
        for target in targets {
            let job = self.job_named(&target.nspace).ok_or(Status::NOT_FOUND)?;
            let is_reader =
                target.rank == Rank::WILDCARD || job.launch.spec.stdin.includes(target.rank);
            if !is_reader || job.stdin_readers.is_empty() {
                return Err(Status::NOT_SUPPORTED);
            } else if !jobs.contains(&job.launch.job) {
                jobs.push(job.launch.job);
            }
        }
        for job in jobs {
            self.send_stdin(job, bytes);
        }
        DONE
    }
}
