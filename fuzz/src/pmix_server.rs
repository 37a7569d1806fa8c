//! A PMIx and PMI server with a job, and the host that answers it.

use std::sync::Arc;
use std::time::Duration;

use regatta_pmix::engine::{Answer, Describe, Engine, JobRegistration, Output, Request};
use regatta_pmix::{Info, Proc, Rank, Status};

/// The name of the job.
pub const JOB: &str = "j";

struct Bare;

impl Describe for Bare {
    fn job(&self, _: bool) -> Vec<Info> {
        Vec::new()
    }

    fn rank(&self, _: Rank) -> Vec<Info> {
        Vec::new()
    }
}

/// A server with two of a job's three ranks.
pub fn server() -> Engine {
    let mut engine = Engine::new(Proc::new("server", Rank(0)));
    let local = vec![Rank(0), Rank(1)];
    engine.register(JobRegistration {
        nspace: JOB.into(),
        size: 3,
        local,
        description: Arc::new(Bare),
    });
    engine
}

/// Plays the host, giving clients' own values back so that they are also encoded.
pub fn answer_all(engine: &mut Engine) {
    while let Some(output) = engine.poll() {
        let Output::Call(id, _, request) = output else { continue };
        let answer = match request {
            Request::Collective(_, data) => {
                Ok(Answer::Released { data: Arc::new(data), context_id: 1 })
            }
            Request::Publish(infos) | Request::Log { entries: infos, .. } => {
                Ok(Answer::Infos(infos))
            }
            Request::Spawn { .. } => Ok(Answer::Spawned(JOB.into())),
            Request::Lookup { .. } => Err(Status::NOT_FOUND),
            _ => Ok(Answer::Done),
        };
        engine.answer(id, answer);
    }
}

/// Lets every deadline pass, and ends the job.
pub fn wind_up(mut engine: Engine) {
    engine.advance(Duration::from_secs(1 << 20));
    answer_all(&mut engine);
    engine.exited(&Proc::new(JOB, Rank(0)));
    engine.forget(JOB);
    answer_all(&mut engine);
}
