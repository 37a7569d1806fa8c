use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::keys;
use crate::process::{Proc, Rank};
use crate::status::Status;
use crate::value::Info;
use crate::wire::{Frame, HEADER};

struct Bare;

impl Describe for Bare {
    fn job(&self, _every_node: bool) -> Vec<Info> {
        Vec::new()
    }

    fn rank(&self, _rank: Rank) -> Vec<Info> {
        Vec::new()
    }
}

fn rank(rank: u32) -> Proc {
    Proc::new("job", Rank(rank))
}

/// A server with two ranks connected.
fn served() -> (Engine, [Connection; 2]) {
    let mut engine = Engine::new(Proc::new("server", Rank(0)));
    let local = vec![Rank(0), Rank(1)];
    let description = Arc::new(Bare);
    engine.register(JobRegistration { nspace: "job".to_owned(), size: 2, local, description });
    let connections = [0, 1].map(|number| {
        let connection = engine.open();
        engine.receive(connection, &requests::hello(rank(number)));
        connection
    });
    drain(&mut engine);
    (engine, connections)
}

fn drain(engine: &mut Engine) -> Vec<Output> {
    std::iter::from_fn(|| engine.poll()).collect()
}

/// The status that begins each reply to a connection.
fn statuses(engine: &mut Engine, to: Connection) -> Vec<Status> {
    let status = |output| match output {
        Output::Send(connection, bytes) if connection == to => {
            crate::wire::Reader::new(&bytes[HEADER..]).field().ok()
        }
        _ => None,
    };
    drain(engine).into_iter().filter_map(status).collect()
}

#[test]
fn a_get_waits_for_the_commit_or_the_end_of_its_owner() {
    let (mut engine, [asker, owner]) = served();
    engine.receive(asker, &requests::get(&rank(1), "card"));
    engine.receive(asker, &requests::get(&rank(1), "absent"));
    assert_eq!(statuses(&mut engine, asker), []);
    engine.receive(owner, &requests::commit(&[Info::new("card", 1u32)]));
    assert_eq!(statuses(&mut engine, asker), [Status::SUCCESS]);
    engine.exited(&rank(1));
    assert_eq!(statuses(&mut engine, asker), [Status::NOT_FOUND]);
}

#[test]
fn a_fence_ends_with_its_time_limit_or_a_members_death() {
    let (mut engine, [first, _]) = served();
    engine.receive(first, &requests::fence(&[Proc::all("job")], &[Info::new(keys::TIMEOUT, 5)]));
    engine.advance(Duration::from_secs(5));
    assert_eq!(statuses(&mut engine, first), [Status::TIMEOUT]);
    engine.receive(first, &requests::fence(&[rank(1), rank(0)], &[]));
    engine.gone(&rank(1));
    assert_eq!(statuses(&mut engine, first), [Status::PROC_ABORTED]);
}

#[test]
fn a_rank_that_is_unknown_or_already_there_is_refused() {
    let (mut engine, _) = served();
    for name in [rank(0), rank(2), Proc::new("other", Rank(0))] {
        let connection = engine.open();
        engine.receive(connection, &requests::hello(name));
        assert!(matches!(drain(&mut engine).last(), Some(Output::Close(_))));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

    #[test]
    fn any_request_is_answered_or_ends_only_its_connection(
        command in 0..42u8,
        rest in prop::collection::vec(prop_oneof![0..5u8, any::<u8>()], 0..40),
    ) {
        // A fence or get may wait for the other rank, and deregistering has no reply.
        prop_assume!(![3, 4, 14].contains(&command));
        let (mut engine, [wild, tame]) = served();
        engine.receive(wild, &Frame::wrap(0, 101, &[&[2, command], &rest[..]].concat()));
        let reacted = |output: &Output| matches!(output, Output::Send(..) | Output::Close(_) | Output::Call(..));
        prop_assert!(drain(&mut engine).iter().any(reacted));
        engine.receive(tame, &requests::finalize());
        prop_assert_eq!(statuses(&mut engine, tame), [Status::SUCCESS]);
    }

    #[test]
    fn messages_may_arrive_in_any_pieces(size in 1..80usize) {
        let (mut engine, [own, _]) = served();
        let bytes = [requests::commit(&[Info::new("card", "x")]), requests::get(&rank(0), "card")];
        bytes.concat().chunks(size).for_each(|piece| engine.receive(own, piece));
        prop_assert_eq!(statuses(&mut engine, own), [Status::SUCCESS; 2]);
    }

    #[test]
    fn a_pmi1_command_is_answered_or_ends_its_connection(
        line in "cmd=(init|put|get|publish_name|lookup_name|finalize|[a-z]{3})( (key|value|service|port|pmi_version)=[a-z1=]{0,3}){0,3}",
    ) {
        let (mut engine, _) = served();
        let connection = engine.open_pmi(rank(0));
        engine.receive(connection, format!("{line}\n").as_bytes());
        prop_assert!(engine.poll().is_some());
    }
}
