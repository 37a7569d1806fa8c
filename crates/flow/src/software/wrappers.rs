//! Putting a command under its `setup` or into its container. Its words stay separate arguments all
//! the way, so no shell ever parses them.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

/// The file that a `setup` which fails leaves in the task's directory.
pub(crate) const SETUP_FAILED_FILE: &str = "_setup-failed";

/// Takes the file to leave on failure, the setup, and then the command's words. The setup must not
/// touch the command's input and output. `module` is a function of login shells.
const SETUP: &str = r#"
regatta_marker=$PWD/$1 regatta_setup=$2 regatta_words=("${@:3}")
set --
{
    if ! type module > /dev/null 2>&1; then
        for regatta_init in /etc/profile.d/{modules,lmod,z00_lmod}.sh; do
            if [ -r "$regatta_init" ]; then . "$regatta_init"; fi
        done
    fi
    trap 'regatta_status=$?; : > "$regatta_marker"; exit $((regatta_status ? regatta_status : 1))' EXIT
    set -e
    eval "$regatta_setup"
    set +e
    trap - EXIT
    cd "${regatta_marker%/*}"
} < /dev/null >&2
exec "${regatta_words[@]}"
"#;

/// Runs whichever of Apptainer and Singularity there is, with the arguments that follow.
const RUNTIME: &str = r#"
runtime=$(command -v apptainer || command -v singularity) || {
    echo "neither apptainer nor singularity is on PATH" >&2
    exit 127
}
exec "$runtime" "$@"
"#;

/// The words that run the shell lines of `setup`, and then the command `words`.
pub(crate) fn with_setup(setup: &str, words: Vec<OsString>) -> Vec<OsString> {
    let own = ["bash", "-c", SETUP, "setup", SETUP_FAILED_FILE, setup];
    own.into_iter().map(OsString::from).chain(words).collect()
}

/// The words that run the command `words` in the container `image`, within the task's `directory`.
/// The folders of the `visible` files can be read there, and the GPUs are if it `has_gpus`.
pub(crate) fn in_container<'a>(
    image: &str,
    directory: &Path,
    visible: impl Iterator<Item = &'a Path>,
    has_gpus: bool,
    words: Vec<OsString>,
) -> Vec<OsString> {
    let mut all = Vec::from(["/bin/sh", "-c", RUNTIME, "container", "exec"].map(OsString::from));
    let mut mounts = BTreeSet::new();
    for path in visible {
        for path in [path.to_owned()].into_iter().chain(path.canonicalize()) {
            // A whole system folder would hide the container's own.
            let folder = path.parent().filter(|folder| !is_system_folder(folder));
            mounts.insert(folder.unwrap_or(&path).to_owned());
        }
    }
    for folder in &mounts {
        all.extend(["--mount".into(), mount_of(folder, ",readonly")]);
    }
    all.extend(["--mount".into(), mount_of(directory, ""), "--pwd".into(), directory.into()]);
    if has_gpus {
        all.push("--nv".into());
    }
    all.push(image.into());
    all.extend(words);
    all
}

fn is_system_folder(folder: &Path) -> bool {
    let tops = ["/usr", "/bin", "/lib", "/lib64", "/etc", "/dev", "/proc"];
    folder.components().count() <= 2 || tops.iter().any(|top| folder.starts_with(top))
}

/// A mount of `path` at the same place. The value is CSV, so that a path may hold a comma.
fn mount_of(path: &Path, options: &str) -> OsString {
    let path = path.to_string_lossy().replace('"', "\"\"");
    format!("type=bind,\"source={path}\",\"destination={path}\"{options}").into()
}
