//! What the tests of I/O accounting share: cgroups of their own, a `regatta watch` on them, and
//! workloads whose counts are known.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use regatta_testkit::{Run, Running, Scratch, root_dir, skip};
use serde_json::Value;

pub(crate) const MIB: u64 = 1 << 20;

/// A cgroup that is removed, with those below it, when dropped.
pub(crate) struct Cgroup(pub(crate) PathBuf);

impl Cgroup {
    fn top(is_wanted: impl Fn(&[&str]) -> bool) -> Option<PathBuf> {
        let mounts = fs::read_to_string("/proc/mounts").unwrap();
        let mut lines = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
        lines.find(|fields| is_wanted(fields)).map(|fields| fields[1].into())
    }

    pub(crate) fn v1_top() -> Option<PathBuf> {
        Self::top(|fields| fields[2] == "cgroup" && fields[3].contains("freezer"))
    }

    pub(crate) fn at(path: PathBuf) -> Self {
        fs::create_dir_all(&path).unwrap();
        Self(path)
    }

    fn under(top: Option<PathBuf>, version: &str) -> Option<Self> {
        if top.is_none() {
            skip(&format!("cgroup {version} is not mounted"));
        }
        Some(Self::at(top?.join(format!("regatta-test-{:08x}", fastrand::u32(..)))))
    }

    pub(crate) fn v1() -> Option<Self> {
        Self::under(Self::v1_top(), "v1")
    }

    pub(crate) fn v2() -> Self {
        Self::under(Self::top(|fields| fields[2] == "cgroup2"), "v2").expect("cgroup v2")
    }

    pub(crate) fn child(&self, path: &str) -> Self {
        Self::at(self.0.join(path))
    }

    /// A shell in this cgroup and a mount namespace of its own, where each of `mounts` (folders of
    /// the scratch folder) is a mount, so that nothing else is counted with it.
    pub(crate) fn shell(&self, scratch: &Scratch, mounts: &[&str], script: &str) -> Command {
        mounts.iter().for_each(|mount| fs::create_dir_all(scratch.path(mount)).unwrap());
        let binds: String =
            mounts.iter().map(|mount| format!("mount -o bind {mount} {mount}\n")).collect();
        let mut command = scratch.command("unshare");
        command
            .args(["-m", "sh", "-ec", &format!("{binds}echo $$ > \"$0/cgroup.procs\"\n{script}")])
            .arg(&self.0);
        command.env("R", scratch.binary()).env("REGATTA_WATCH_SOCKET", scratch.path("watch.sock"));
        // Cargo's folders there would give every large program a library search.
        command.env_remove("LD_LIBRARY_PATH");
        command
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        for entry in fs::read_dir(&self.0)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.path().is_dir())
        {
            drop(Self(entry.path()));
        }
        // A thread that io_uring started can outlast its process by a moment.
        for _ in 0..200 {
            if !fs::remove_dir(&self.0)
                .is_err_and(|error| error.kind() == std::io::ErrorKind::ResourceBusy)
            {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}

/// The words that run a command as another user, with a home and a copy of `regatta` in `$R`.
pub(crate) fn as_user(scratch: &Scratch, uid: u32) -> String {
    fs::set_permissions(scratch.dir(), Permissions::from_mode(0o1777)).unwrap();
    let (copy, home) = (scratch.path("regatta"), scratch.path(&format!("home-{uid}")));
    if !copy.exists() {
        scratch.command("cp").arg(scratch.binary()).arg(&copy).ok();
    }
    let (copy, home) = (copy.display(), home.display());
    format!(
        "R={copy}; setpriv --reuid {uid} --regid {uid} --clear-groups env HOME={home} REGATTA_HOME={home}"
    )
}

/// Compiles one of `tests/io/programs`, unless `REGATTA_TEST_PROGRAMS` names a folder that has it.
pub(crate) fn compile(scratch: &Scratch, compiler: impl AsRef<Path>, name: &str) -> String {
    if let Ok(folder) = std::env::var("REGATTA_TEST_PROGRAMS") {
        return format!("{folder}/{name}");
    }
    let source = root_dir().join(format!("tests/io/programs/{name}.c"));
    scratch
        .command(compiler.as_ref())
        .args(["-O0", "-o", name])
        .arg(source)
        .env("OMPI_CC", "cc")
        .ok();
    scratch.path(name).display().to_string()
}

/// What `file_calls.c` does, by the keys of `--json`, which are also the names of the metrics.
pub(crate) const FILE_CALLS: [(&str, u64); 14] = [
    ("read_bytes", 3 * MIB),
    ("write_bytes", 4 * MIB),
    ("read_calls", 4),
    ("write_calls", 5),
    ("read_errors", 1),
    ("write_errors", 1),
    ("opens", 18),
    ("creates", 12),
    ("stats", 22),
    ("mkdirs", 4),
    ("unlinks", 13),
    ("syncs", 1),
    ("failed_lookups", 7),
    ("paged_in_bytes", 2 * MIB),
];

const ENGINES: [(&str, &str); 13] = [
    ("sync", "sync"),
    ("psync", "psync"),
    ("vsync", "vsync"),
    ("pvsync2", "pvsync2"),
    ("posixaio", "posixaio\niodepth=4"),
    ("splice", "splice"),
    ("libaio", "libaio\niodepth=4"),
    ("libaio-direct", "libaio\niodepth=8\niodepth_batch=8\ndirect=1"),
    ("libaio-reap", "libaio\niodepth=4\ndirect=1\nuserspace_reap\niodepth_batch_complete=0"),
    ("uring", "io_uring\niodepth=4"),
    ("uring-fixed", "io_uring\niodepth=4\ndirect=1\nregisterfiles\nfixedbufs"),
    ("uring-polled", "io_uring\niodepth=4\nsqthread_poll=1\nregisterfiles"),
    ("uring-async", "io_uring\niodepth=4\nforce_async=1"),
];

/// One run of fio that writes and then reads a file with each engine, each in a folder of its own.
pub(crate) struct Fio {
    name: String,
    folders: Vec<String>,
}

impl Fio {
    pub(crate) fn new(scratch: &Scratch, name: &str) -> Self {
        let folders: Vec<_> =
            ENGINES.iter().map(|(engine, _)| format!("{name}-{engine}")).collect();
        let mut jobs = String::from("[global]\nbs=64k\n");
        for (way, size) in [("write", "2m"), ("read", "1m")] {
            for (index, (folder, (_, engine))) in folders.iter().zip(ENGINES).enumerate() {
                let wall = if index == 0 { "stonewall\n" } else { "" };
                jobs += &format!(
                    "[{folder}]\n{wall}rw={way}\nsize={size}\nfilename={folder}/data\nioengine={engine}\n"
                );
                fs::create_dir_all(scratch.path(folder)).unwrap();
            }
        }
        scratch.write(&format!("{name}.fio"), jobs);
        Self { name: name.into(), folders }
    }

    pub(crate) fn folders(&self) -> Vec<&str> {
        self.folders.iter().map(String::as_str).collect()
    }

    pub(crate) fn command(&self) -> String {
        format!("fio --output-format=json --output={0}.json {0}.fio", self.name)
    }

    /// Leaves the engines of io_uring out of [`Self::check`].
    pub(crate) fn ignore_uring(&mut self) {
        self.folders.retain(|folder| !folder.contains("uring"));
    }

    /// Insists that `counted(mount point, "read_bytes" or "write_bytes")` is what fio itself counted.
    pub(crate) fn check(&self, scratch: &Scratch, counted: impl Fn(&str, &str) -> u64) {
        let output = scratch.read(&format!("{}.json", self.name));
        let output: Value = serde_json::from_str(&output[output.find('{').unwrap()..]).unwrap();
        for folder in &self.folders {
            for way in ["read", "write"] {
                let jobs = output["jobs"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter(|job| job["jobname"] == **folder);
                let bytes: u64 = jobs.map(|job| job[way]["io_bytes"].as_u64().unwrap()).sum();
                assert!(bytes >= MIB, "fio did not {way} in {folder}");
                let point = scratch.path(folder).display().to_string();
                assert_eq!(counted(&point, &format!("{way}_bytes")), bytes, "{way} in {folder}");
            }
        }
    }
}

/// Writes `cert` and `key`, for a server on loopback.
pub(crate) fn certify(scratch: &Scratch) {
    let request = "req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout key -out cert \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false";
    scratch.command("openssl").args(request.split_whitespace()).ok();
}

/// A loopback address that no other test is given. Its port lies below those that the kernel hands
/// out, so nothing takes it before a server does.
pub(crate) fn free_address() -> String {
    static GIVEN: AtomicU32 = AtomicU32::new(0);
    loop {
        let number = std::process::id() * 100 + GIVEN.fetch_add(1, Ordering::Relaxed);
        let address = format!("127.0.0.1:{}", 10_000 + number % 8_000);
        if TcpListener::bind(&address).is_ok() {
            return address;
        }
    }
}

/// The head and body of the answer to an HTTP request, or none if nothing listens yet.
pub(crate) fn get(address: &str, target: &str) -> Option<(String, Vec<u8>)> {
    let mut stream = TcpStream::connect(address).ok()?;
    write!(stream, "GET {target} HTTP/1.0\r\nHost: {address}\r\n\r\n").ok()?;
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).ok()?;
    let body = answer.split_off(answer.windows(4).position(|bytes| bytes == b"\r\n\r\n")? + 4);
    Some((String::from_utf8(answer).unwrap(), body))
}

/// A running `regatta watch`. `REGATTA_TEST_HOOKS` names the hook set that it must use.
pub(crate) struct Watch {
    pub(crate) daemon: Running,
    pub(crate) address: String,
}

impl Watch {
    pub(crate) fn start(scratch: &Scratch, root: &Cgroup, flags: &str) -> Self {
        Self::start_as(scratch, root, flags, "")
    }

    /// Starts it behind these words, such as those of [`as_user`].
    pub(crate) fn start_as(scratch: &Scratch, root: &Cgroup, flags: &str, prefix: &str) -> Self {
        let hooks = std::env::var("REGATTA_TEST_HOOKS")
            .map(|hooks| format!("--hooks {hooks}"))
            .unwrap_or_default();
        let (set_up, prefix) = prefix.split_once(';').unwrap_or((":", ""));
        let script = format!(
            "{set_up}; exec {prefix} $R watch --listen 127.0.0.1:0 --cgroup \"$0\" {hooks} {flags}"
        );
        let mut command = scratch.command("sh");
        command.args(["-c", &script]).arg(&root.0).env("R", scratch.binary());
        let mut daemon = command.env("REGATTA_WATCH_SOCKET", scratch.path("watch.sock")).start();
        daemon.wait_for("/metrics\n");
        let address = daemon.stderr().rsplit_once("://").unwrap().1.replace("/metrics\n", "");
        Self { daemon, address }
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8(get(&self.address, "/metrics").unwrap().1).unwrap()
    }

    pub(crate) fn scrape(&self) -> Metrics {
        let text = self.text();
        let samples = text
            .lines()
            .filter(|line| !line.starts_with('#'))
            .map(|line| line.rsplit_once(' ').unwrap());
        Metrics(samples.map(|(series, value)| (series.into(), value.parse().unwrap())).collect())
    }

    /// Runs a script in a cgroup, once the daemon has seen that cgroup.
    pub(crate) fn run(&self, scratch: &Scratch, cgroup: &Cgroup, mounts: &[&str], script: &str) {
        self.scrape();
        cgroup.shell(scratch, mounts, script).ok();
    }
}

/// The text of a file in `deploy/`.
pub(crate) fn deployed(name: &str) -> String {
    fs::read_to_string(root_dir().join("deploy").join(name)).unwrap()
}

/// The seconds since the Unix epoch.
pub(crate) fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

/// A running Prometheus.
pub(crate) struct Prometheus {
    address: String,
    _server: Running,
}

impl Prometheus {
    /// Scrapes `target` twice a second, with these files of rules, each a name and its text.
    pub(crate) fn start(scratch: &Scratch, target: &str, rules: &[(&str, String)]) -> Self {
        for (name, text) in rules {
            scratch.write(name, text);
        }
        let names = Vec::from_iter(rules.iter().map(|(name, _)| *name)).join(", ");
        let config = format!(
            "global: {{scrape_interval: 500ms, evaluation_interval: 500ms}}\nrule_files: [{names}]\n\
             scrape_configs: [{{job_name: regatta, static_configs: [{{targets: ['{target}']}}]}}]"
        );
        scratch.write("prometheus.yml", config);
        let address = free_address();
        let mut server = scratch.command("prometheus");
        server.args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]);
        Self { _server: server.args(["--web.listen-address", &address]).start(), address }
    }

    pub(crate) fn api(&self, target: &str) -> Option<Value> {
        let (_, body) = get(&self.address, &format!("/api/v1/{target}"))?;
        Some(serde_json::from_slice::<Value>(&body).ok()?["data"].take())
    }

    /// The labels and value of each sample of an expression at a time.
    pub(crate) fn query(&self, expression: &str, time: f64) -> Vec<(Value, f64)> {
        let escaped: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let result = self.api(&format!("query?time={time}&query={escaped}")).unwrap_or_default();
        let sample = |sample: &Value| {
            (sample["metric"].clone(), sample["value"][1].as_str().unwrap().parse().unwrap())
        };
        result["result"].as_array().into_iter().flatten().map(sample).collect()
    }
}

/// A scrape's values, by series.
#[derive(Debug)]
pub(crate) struct Metrics(pub(crate) BTreeMap<String, f64>);

impl Metrics {
    /// The counter `regatta_io_NAME_total` of a job on a mount.
    #[track_caller]
    pub(crate) fn io(&self, name: &str, job: &str, point: impl AsRef<Path>) -> u64 {
        let point = point.as_ref().display();
        let series = format!("regatta_io_{name}_total{{job_id=\"{job}\",mountpoint=\"{point}\"}}");
        *self.0.get(&series).unwrap_or_else(|| panic!("no {series} among {:?}", self.jobs())) as u64
    }

    /// The labels of each `regatta_job_info`.
    pub(crate) fn jobs(&self) -> Vec<&str> {
        self.0.keys().filter_map(|series| series.strip_prefix("regatta_job_info")).collect()
    }
}

/// The element of a JSON list whose `key` is this path.
#[track_caller]
pub(crate) fn entry<'a>(list: &'a Value, key: &str, path: impl AsRef<Path>) -> &'a Value {
    let path = path.as_ref().to_str().unwrap();
    list.as_array()
        .unwrap()
        .iter()
        .find(|item| item[key] == path)
        .unwrap_or_else(|| panic!("no {path} in {list:#}"))
}
