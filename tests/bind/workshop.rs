//! Builds small programs and libraries, and asks the real loader what it does with them.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use regatta_testkit::{Finished, Run, Scratch, scratch};

/// A scratch folder with a C compiler. In sources and flags, `@` stands for the folder.
pub(crate) struct Workshop {
    scratch: Scratch,
    compiler: &'static str,
}

/// What the loader did, or will do.
#[derive(Debug, PartialEq)]
pub(crate) struct Loading {
    pub(crate) paths: Vec<PathBuf>,
    pub(crate) failed: usize,
}

impl Deref for Workshop {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.scratch
    }
}

impl Workshop {
    pub(crate) fn new() -> Self {
        Self::with("gcc")
    }

    pub(crate) fn with(compiler: &'static str) -> Self {
        Self { scratch: scratch!(), compiler }
    }

    pub(crate) fn fill(&self, text: &str) -> String {
        text.replace('@', self.dir().to_str().unwrap())
    }

    /// A command from words. Cargo's own `LD_LIBRARY_PATH` is kept out of it.
    pub(crate) fn sh(&self, words: &str) -> Command {
        let words = self.fill(words);
        let mut words = words.split_whitespace();
        let mut command = self.command(words.next().unwrap());
        command.args(words).env_remove("LD_LIBRARY_PATH");
        command
    }

    pub(crate) fn bind(&self, words: &str) -> Command {
        self.sh(&format!("{} bind {words}", self.binary().display()))
    }

    pub(crate) fn program(&self, path: &str, source: &str, flags: &str) {
        std::fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        let source = format!(
            "int puts(const char*); int printf(const char*, ...); void *dlopen(const char*, int);\n{}",
            self.fill(source)
        );
        let compiler = self.compiler;
        let words = format!("{compiler} -w -o {path} -x c - -x none -Wl,--no-as-needed {flags}");
        self.sh(&words).run_on(source.as_bytes()).exits(0);
    }

    /// A library whose soname is its file name, and which prints its path when it is loaded.
    pub(crate) fn library(&self, path: &str, source: &str, flags: &str) {
        let name = path.rsplit('/').next().unwrap();
        let source = format!(
            "__attribute__((constructor)) static void hello() {{ puts(\"{path}\"); }} {source}"
        );
        self.program(path, &source, &format!("-shared -fPIC -Wl,-soname,{name} {flags}"));
    }

    /// `store/app/bin/app` needs `liba.so.1`, which needs `libb.so.1`, each in its own prefix.
    pub(crate) fn store(&self, flags: &str) {
        let path = format!("-Wl,-rpath,@/store/app/lib:@/store/a/lib:@/store/b/lib {flags}");
        self.library("store/b/lib/libb.so.1", "int b() { return 2; }", &path);
        let needs_b = format!("store/b/lib/libb.so.1 {path}");
        self.library("store/a/lib/liba.so.1", "int b(); int a() { return 40 + b(); }", &needs_b);
        let main = "int a(); int main(int n, char **v) { printf(\"%d\\n\", a()); \
                    return n > 1 && !dlopen(v[1], 2); }";
        self.program("store/app/bin/app", main, &format!("store/a/lib/liba.so.1 {path}"));
    }

    pub(crate) fn bytes(&self, path: &str) -> Vec<u8> {
        std::fs::read(self.path(path)).unwrap()
    }

    /// Runs a command under strace, with `env` for the command alone. Returns its output and calls.
    pub(crate) fn traced(&self, env: &str, words: &str) -> (Finished, String) {
        let env: String = env.split_whitespace().map(|pair| format!("-E {pair} ")).collect();
        let output = self.sh(&format!("strace -o trace {env} {words}")).run();
        (output, self.read("trace"))
    }

    /// What the real loader opens for a program.
    pub(crate) fn observed(&self, env: &str, program: &str) -> Loading {
        let listing = if self.compiler == "musl-gcc" { "" } else { "LD_TRACE_LOADED_OBJECTS=1" };
        let (_, trace) = self.traced(&format!("{env} {listing}"), program);
        let mut paths = Vec::new();
        let mut opened = None;
        // A library is a file that is opened and then has code mapped from it.
        for line in trace.lines() {
            if line.starts_with("open") {
                opened = line.split('"').nth(1);
            } else if line.starts_with("mmap") && line.contains("PROT_EXEC") {
                paths.extend(opened.take().map(PathBuf::from));
            }
        }
        Loading { paths, failed: failed_lookups(&trace).len() }
    }

    /// What `bind --check` says it will open.
    pub(crate) fn predicted(&self, env: &str, program: &str) -> Loading {
        let mut command = self.bind(&format!("--check --json {program}"));
        let env = self.fill(env);
        let json =
            command.envs(env.split_whitespace().filter_map(|it| it.split_once('='))).run().json();
        let libraries = json["libraries"].as_array().unwrap().iter();
        Loading {
            paths: libraries
                .filter_map(|library| library["path"].as_str())
                .map(Into::into)
                .collect(),
            failed: json["failed_lookups"].as_u64().unwrap() as usize,
        }
    }
}

impl Loading {
    /// The files, however their paths were spelt.
    pub(crate) fn files(&self, folder: &Path) -> Vec<PathBuf> {
        self.paths.iter().map(|path| folder.join(path).canonicalize().unwrap()).collect()
    }
}

/// The library opens that failed in a trace.
pub(crate) fn failed_lookups(trace: &str) -> Vec<&str> {
    let failed = trace.lines().filter(|line| line.starts_with("open") && line.contains("= -1"));
    failed.filter(|line| line.contains(".so") && !line.contains("/etc/")).collect()
}
