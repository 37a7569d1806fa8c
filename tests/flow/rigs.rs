//! Hosts to log in to. Each login starts a real sshd on a pipe, so no port is opened.

use std::process::Command;

use regatta_testkit::{Running, Slurm, root_dir, tool};

use super::*;

/// An `ssh` that knows the host `far`, and the keys for it.
pub(crate) struct Logins {
    pub(crate) keys: Scratch,
    _host: Option<Running>,
}

impl Logins {
    /// `sshd` is a shell command that ends in running one, and finds the keys in `inside`.
    fn new(keys: Scratch, inside: &str, user: &str, settings: &str, sshd: &str) -> Self {
        let dir = keys.dir().display();
        for name in ["host", "user"] {
            keys.command("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f", name]).ok();
        }
        let server = format!(
            "HostKey {inside}/host\nAuthorizedKeysFile {inside}/user.pub\n\
             StrictModes no\nUsePAM no\nLogLevel ERROR\n{settings}\n"
        );
        // Any other host hangs up once it has read the client's greeting.
        let client = format!(
            "Host far\nUser {user}\nProxyCommand {dir}/proxy\nIdentityFile {dir}/user\n\
             UserKnownHostsFile {dir}/known\nHost *\nProxyCommand sed -n q\n"
        );
        keys.write("sshd_config", server);
        keys.write("ssh_config", client);
        keys.write("known", format!("far {}", keys.read("host.pub")));
        keys.script("proxy", &format!("{sshd} -i -e -f {inside}/sshd_config"));
        keys.script("bin/ssh", &format!("exec /usr/bin/ssh -F {dir}/ssh_config \"$@\""));
        Self { keys, _host: None }
    }

    /// This machine, with a home of its own and no sight of the project's folder.
    pub(crate) fn apart_from(project: &Scratch, slurm: Option<&Slurm>) -> Self {
        let keys = scratch!();
        let (dir, hidden) = (keys.dir().display().to_string(), project.dir().display());
        let conf = slurm.map(Slurm::conf).unwrap_or_default();
        let settings = format!("SetEnv HOME={dir} TMPDIR={dir}/tmp SLURM_CONF={}", conf.display());
        std::fs::create_dir(keys.path("tmp")).unwrap();
        let sshd = format!(
            "cd / && exec unshare --mount sh -c 'mount -t tmpfs none {hidden} && \
             mount -t tmpfs none /run && mkdir /run/sshd && exec \"$0\" \"$@\"' /usr/sbin/sshd"
        );
        Self::new(keys, &dir, "root", &settings, &sshd)
    }

    /// The host of `tests/rigs/grid-host`, which has HTCondor and Grid Engine.
    pub(crate) fn to_a_grid() -> Self {
        let (rig, root, keys) =
            (root_dir().join("tests/rigs/grid-host"), tool("grid-host"), scratch!());
        assert!(Command::new(&rig).arg("install").arg(&root).status().unwrap().success());
        keys.command("chmod").args(["755", "."]).ok();
        let mut host = Command::new(&rig).arg("up").arg(&root).arg(keys.dir()).start();
        host.wait_for("ready\n");
        let sshd = format!("exec {} exec {} /usr/sbin/sshd", rig.display(), keys.dir().display());
        Self { _host: Some(host), ..Self::new(keys, "/rig", "tester", "", &sshd) }
    }

    /// Makes a command find this `ssh`.
    pub(crate) fn lend<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        let path = std::env::var("PATH").unwrap();
        command.env("PATH", format!("{}:{path}", self.keys.path("bin").display()))
    }
}
