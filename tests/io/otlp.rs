//! `regatta run --otlp`.

use std::collections::BTreeMap;
use std::net::TcpListener;

use regatta_testkit::{Run, Running, Scratch, eventually, need, root_dir, scratch, tool};
use serde_json::Value;

use crate::rig::{Cgroup, MIB, Watch, as_user, certify, compile, free_address, get};

/// The calls that each rank of `transfers.c` makes.
const CALLS: [(&str, usize); 7] = [
    ("MPI_Barrier", 5),
    ("MPI_File_close", 1),
    ("MPI_File_open", 1),
    ("MPI_File_read_at", 5),
    ("MPI_File_write_at_all", 5),
    ("MPI_Finalize", 1),
    ("MPI_Init", 1),
];

/// A collector that decodes with OpenTelemetry's own package, and its URL.
fn collector(scratch: &Scratch, tls: &[&str]) -> (Running, String) {
    let mut collector = scratch
        .command(tool("python/bin/python"))
        .arg(root_dir().join("tests/io/programs/collector.py"))
        .args(tls)
        .start();
    collector.wait_for("listening");
    let url = collector.stderr().split_whitespace().next().unwrap().to_owned();
    (collector, url)
}

fn check(collector: &Running) {
    let spans: Vec<Value> =
        collector.stdout().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let (root, calls) = spans.split_last().expect("no span arrived");
    assert_eq!((root["name"].as_str(), root["parent"].as_str()), (Some("transfers"), Some("")));
    assert!(
        calls.iter().all(|span| span["trace"] == root["trace"] && span["parent"] == root["id"])
    );
    let time = |span: &Value, key: &str| span[key].as_u64().unwrap();
    for rank in [0, 1] {
        let own: Vec<_> = calls.iter().filter(|span| span["mpi.rank"] == rank).collect();
        let mut made = BTreeMap::new();
        own.iter().for_each(|span| *made.entry(span["name"].as_str().unwrap()).or_insert(0) += 1);
        assert_eq!(made, CALLS.into());
        assert!(
            own.windows(2).all(|pair| time(pair[0], "end") <= time(pair[1], "start")),
            "out of order"
        );
        assert!(
            time(root, "start") <= time(own[0], "start")
                && time(own[own.len() - 1], "end") <= time(root, "end")
        );
        for name in ["MPI_File_write_at_all", "MPI_File_read_at"] {
            let sizes = own
                .iter()
                .filter(|span| span["name"] == name)
                .map(|span| time(span, "mpi.bytes") / MIB);
            assert_eq!(sizes.collect::<Vec<_>>(), [1, 2, 4, 8, 16]);
        }
        assert!(own.iter().all(|span| (span["file.path"] == "shared")
            == span["name"].as_str().unwrap().contains("File")));
    }
}

#[test]
fn spans_equal_the_calls_made_under_each_mpi() {
    need!(
        root,
        "mpicc.openmpi",
        "mpicc.mpich",
        tool("openmpi5/bin/mpicc"),
        tool("python/bin/python")
    );
    for compiler in ["mpicc.openmpi".into(), "mpicc.mpich".into(), tool("openmpi5/bin/mpicc")] {
        let scratch = scratch!();
        let ((collector, url), program) =
            (collector(&scratch, &[]), compile(&scratch, compiler, "transfers"));
        let script = format!("$R run -n 2 --oversubscribe --otlp {url} {program} mpiio shared");
        Cgroup::v2().shell(&scratch, &[], &script).ok();
        check(&collector);
    }
}

#[test]
fn a_user_traces_through_watch_and_spans_leave_while_the_job_runs() {
    need!(root, "mpicc.openmpi", "setpriv", tool("python/bin/python"));
    let (scratch, root) = (scratch!(), Cgroup::v2());
    let unit = std::fs::read_to_string(root_dir().join("deploy/regatta-watch.service")).unwrap();
    let caps = unit.lines().find_map(|line| line.strip_prefix("AmbientCapabilities=")).unwrap();
    let caps = caps.replace("CAP_", "+").replace(' ', ",").to_lowercase();
    let daemon = as_user(&scratch, 61003).replace(
        "--clear-groups",
        &format!("--clear-groups --inh-caps {caps} --ambient-caps {caps}"),
    );
    let _watch = Watch::start_as(&scratch, &root, "", &daemon);
    let ((mut collector, url), program) =
        (collector(&scratch, &[]), compile(&scratch, "mpicc.openmpi", "transfers"));
    std::fs::rename(program, scratch.path("inner")).unwrap();
    scratch.script("transfers", "./inner mpiio shared; until test -e go; do sleep 0.05; done");
    let script = format!(
        "{} $R run -n 2 --oversubscribe --otlp {url} ./transfers",
        as_user(&scratch, 61001)
    );
    let cgroup = root.child("job");
    let job = cgroup.shell(&scratch, &[], &script).start();
    collector.wait_for("MPI_Finalize");
    scratch.write("go", "");
    job.wait().exits(0);
    check(&collector);
}

#[test]
fn spans_go_over_https_only_to_a_trusted_collector() {
    need!(root, "mpicc.mpich", "openssl", tool("python/bin/python"));
    let scratch = scratch!();
    certify(&scratch);
    let (collector, url) = collector(&scratch, &["cert", "key"]);
    let program = compile(&scratch, "mpicc.mpich", "transfers");
    let run = |variables: &str| {
        let job = format!("$R run -n 2 --oversubscribe --otlp {url} {program} mpiio shared");
        Cgroup::v2().shell(&scratch, &[], &format!("{variables} {job}")).ok()
    };
    run("").says("did not reach");
    run("OTEL_EXPORTER_OTLP_CERTIFICATE=cert OTEL_EXPORTER_OTLP_HEADERS=token=a%20b");
    check(&collector);
}

#[test]
fn a_silent_or_absent_collector_costs_only_a_warning() {
    need!(root, "mpicc.mpich");
    let scratch = scratch!();
    let (program, silent) =
        (compile(&scratch, "mpicc.mpich", "transfers"), TcpListener::bind("127.0.0.1:0").unwrap());
    // A bound port that does not listen refuses connections, and cannot be anyone else's.
    let absent = rustix::net::socket(
        rustix::net::AddressFamily::INET,
        rustix::net::SocketType::STREAM,
        None,
    )
    .unwrap();
    rustix::net::bind(&absent, &std::net::SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let absent = TcpListener::from(absent);
    for (port, cause) in [(&silent, "too slow"), (&absent, "refused")] {
        let script = format!(
            "$R run -n 1 --otlp http://{} {program} mpiio shared",
            port.local_addr().unwrap()
        );
        Cgroup::v2().shell(&scratch, &[], &script).ok().says("20 spans did not reach").says(cause);
    }
    scratch.regatta("run -n 1 --otlp localhost:4317 true").run().exits(2).says("http or https URL");
}

#[test]
fn a_real_jaeger_returns_the_trace() {
    need!(root, "mpicc.openmpi", tool("jaeger/bin/jaeger-all-in-one"));
    let scratch = scratch!();
    let (zipkin, query) = (free_address(), free_address());
    let mut jaeger = scratch.command(tool("jaeger/bin/jaeger-all-in-one"));
    jaeger.args(["--collector.zipkin.host-port", &zipkin, "--query.http-server.host-port", &query]);
    // Each listener that is not named here would open on every interface.
    let others =
        "admin.http collector.grpc-server collector.http-server query.grpc-server http-server";
    for listener in others.split(' ') {
        jaeger.arg(format!("--{listener}.host-port={}", free_address()));
    }
    for protocol in ["jaeger-binary", "jaeger-compact", "zipkin-compact"] {
        jaeger.arg(format!("--processor.{protocol}.server-host-port=127.0.0.1:0"));
    }
    let _jaeger = jaeger.start();
    eventually("Jaeger listens", || get(&query, "/").is_some() && get(&zipkin, "/").is_some());

    let program = compile(&scratch, "mpicc.openmpi", "transfers");
    let script = format!(
        "$R run -n 2 --oversubscribe --otlp http://{zipkin}/api/v2/spans {program} mpiio shared"
    );
    let said = Cgroup::v2().shell(&scratch, &[], &script).ok().stderr;
    let id = said.split("trace ").nth(1).unwrap().split_whitespace().next().unwrap();
    let spans = || {
        serde_json::from_slice::<Value>(&get(&query, &format!("/api/traces/{id}")).unwrap().1)
            .unwrap()["data"][0]["spans"]
            .take()
    };
    eventually("Jaeger has every span", || {
        spans().as_array().is_some_and(|spans| spans.len() == 2 * 19 + 1)
    });
    assert!(
        spans().to_string().contains(r#""key":"mpi.bytes","type":"string","value":"16777216""#)
    );
}
