//! What the recorder counts, against the kernel's probe and against known amounts.

use std::collections::BTreeMap;

use regatta_testkit::{Run, need, root_dir, tool};
use serde_json::{Value, json};

use crate::rig::{MELT, User, copy_packages, items, named};

/// The bytes read and written of each file in `data`.
fn bytes_by_file(report: &Value) -> BTreeMap<String, (u64, u64)> {
    let files = items(&report["io"]["files"]).iter().filter_map(|file| {
        let (_, name) = file["path"].as_str()?.split_once("/data/")?;
        Some((name.to_owned(), (file["read_bytes"].as_u64()?, file["write_bytes"].as_u64()?)))
    });
    files.filter(|(_, bytes)| *bytes != (0, 0)).collect()
}

/// Runs a job without privilege and as root, and insists that both count the same for each file.
#[track_caller]
fn equals_the_kernels(user: &User, job: &str, files: usize) {
    let by_recorder = user.report(job);
    user.own_shell(&format!("rm -r data/*; $R run --report {job}")).ok();
    let by_kernel = user.last_report();
    assert_eq!([&by_recorder["io"]["source"], &by_kernel["io"]["source"]], ["preload", "ebpf"]);
    assert_eq!(bytes_by_file(&by_recorder), bytes_by_file(&by_kernel));
    assert_eq!((bytes_by_file(&by_kernel).len(), &by_recorder["io"]["gaps"]), (files, &json!([])));
}

#[test]
fn bytes_equal_the_kernels_for_fios_synchronous_engines() {
    need!(root, "fio");
    let engines = ["sync", "psync", "vsync", "pvsync", "pvsync2", "splice"];
    let jobs = engines.map(|engine| format!("--name={engine} --ioengine={engine}")).join(" ");
    let job = format!("-n 1 fio --directory=data --rw=randrw --bs=64k --size=4m {jobs}");
    equals_the_kernels(&User::new(), &job, engines.len());
}

#[test]
fn bytes_equal_the_kernels_for_lammps() {
    need!(root, "lmp", MELT);
    let user = User::new();
    let output = "dump 1 all atom 10 data/dump\nrestart 20 data/restart\nrun 20\n";
    let input = std::fs::read_to_string(MELT).unwrap();
    user.scratch.write("in.melt", input[..input.rfind("run").unwrap()].to_owned() + output);
    equals_the_kernels(&user, "-n 2 --oversubscribe lmp -in in.melt -log none", 2);
}

#[test]
fn bytes_equal_the_kernels_for_hdf5() {
    need!(root, "/usr/include/hdf5/serial/hdf5.h");
    let user = User::new();
    user.build("cc", "dataset.c", "-I/usr/include/hdf5/serial -lhdf5_serial");
    equals_the_kernels(&user, "-n 1 ./dataset", 1);
}

#[test]
fn bytes_equal_the_kernels_for_fortran_and_for_c_and_cpp_streams() {
    need!(root, "gfortran", "c++");
    let user = User::new();
    user.build("gfortran", "records.f90", "");
    user.build("c++", "streams.cpp", "");
    equals_the_kernels(&user, "-n 1 sh -c './records; ./streams'", 4);
}

#[test]
fn bytes_equal_the_kernels_for_numpy() {
    need!(root, "/usr/bin/python3", tool("python/bin/python"));
    let user = User::new();
    user.own_shell(&copy_packages("numpy")).ok();
    let script = "import numpy, shutil\n\
        field = numpy.arange(1e6)\n\
        numpy.save('data/saved', field); field.tofile('data/raw'); numpy.savetxt('data/text', field[:9999])\n\
        numpy.load('data/saved.npy'); numpy.fromfile('data/raw'); numpy.loadtxt('data/text')\n\
        shutil.copy('data/raw', 'data/copy')";
    user.scratch.write("arrays.py", script);
    equals_the_kernels(&user, "-n 1 /usr/bin/python3 arrays.py", 4);
}

#[test]
fn mpi_io_is_counted_by_file_and_by_rank_and_its_time_is_io() {
    need!("mpicc.openmpi", "mpicc.mpich");
    for compiler in ["mpicc.openmpi", "mpicc.mpich"] {
        let user = User::new();
        let source = root_dir().join("tests/io/programs/transfers.c");
        user.scratch.command(compiler).arg(source).ok();
        let report = user.report("-n 2 --oversubscribe ./a.out mpiio data/file");
        let file = user.file(&report, "data/file");
        assert_eq!([&file["read_bytes"], &file["write_bytes"]], [62 << 20, 62 << 20]);
        assert!(report["ranks"][1]["io"]["read_bytes"].as_u64().unwrap() >= 31 << 20);
        assert_eq!(named(&report["mpi_calls"], "name", "MPI_File_read_at")["bytes"], 62 << 20);
        assert!(report["mpi_library"].as_str().unwrap().contains("MPI"));

        let parts = ["startup_s", "compute_s", "mpi_s", "io_s"]
            .map(|key| report["time"][key].as_f64().unwrap());
        let wall: f64 =
            items(&report["ranks"]).iter().map(|rank| rank["wall_s"].as_f64().unwrap()).sum();
        assert!(parts.iter().all(|&part| part > 0.0), "{parts:?}");
        assert!((parts.iter().sum::<f64>() - wall / 2.0).abs() < 1e-6);
    }
}

#[test]
fn each_kind_of_call_is_counted_under_its_folder() {
    let user = User::new();
    user.scratch.command("cc").arg(root_dir().join("tests/io/programs/file_calls.c")).ok();
    let data = user.scratch.path("data").display().to_string();
    let report = user.report(&format!("-n 1 --bind-to hwthread ./a.out {data}"));
    let folder = named(&report["io"]["folders"], "path", &data);
    let counts =
        ["read_bytes", "write_bytes", "opens", "stats", "failed_lookups"].map(|key| &folder[key]);
    assert_eq!(counts, [3 << 20, 4 << 20, 18, 22, 7]);
    let total = |key| {
        items(&report["io"]["mounts"]).iter().map(|mount| mount[key].as_u64().unwrap()).sum::<u64>()
    };
    assert_eq!(
        ["mkdirs", "unlinks", "syncs", "read_errors", "write_errors"].map(total),
        [4, 13, 1, 1, 1]
    );
    assert_eq!(named(&report["io"]["failed_paths"], "path", &format!("{data}/absent"))["count"], 5);
    assert!(report["ranks"][0]["cpus"].as_str().unwrap().parse::<u32>().is_ok());
}

#[test]
fn more_files_than_the_counters_hold_still_add_up_by_folder() {
    let user = User::new();
    let report = user.report("-n 1 sh -c 'for i in $(seq 9000); do echo 1234 > data/$i; done'");
    let folder =
        named(&report["io"]["folders"], "path", user.scratch.path("data").to_str().unwrap());
    assert_eq!([&folder["write_bytes"], &folder["opens"]], [45_000, 9000]);
}

#[test]
fn what_the_recorder_cannot_see_is_stated_as_a_gap() {
    need!("fio");
    let user = User::new();
    user.scratch.write("a.c", "#include <stdio.h>\nchar b[5 << 20];\nint main(void) { fwrite(b, sizeof b, 1, fopen(\"out\", \"w\")); }");
    user.own_shell("cc -static a.c -o static").ok();
    let gaps = |job: &str| user.report(job)["gaps"].to_string();
    assert!(gaps("-n 1 ./static").contains("it is static"));
    assert!(gaps("-n 1 sh -c './static; true'").contains("lacks 5 MiB that rank 0 wrote"));
    let fio = "-n 1 fio --name=data/a --rw=write --bs=1m --size=32m --ioengine";
    assert!(gaps(&format!("{fio}=io_uring")).contains("through io_uring"));
    assert!(gaps(&format!("{fio}=libaio")).contains("libaio"));
}
