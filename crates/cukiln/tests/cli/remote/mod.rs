//! The remote cache and executor, against BuildBox. `cukiln-remote` tests the protocol's corners on a mock.

mod execution;
mod faults;
mod sharing;

use std::collections::BTreeMap;
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::support::{Project, Run, repository};

const KERNEL: &str = "#include <cassert>
__global__ void scale(float* data, int size) { assert(size > 0); data[0] = sinf(__shfl_sync(1, data[1], 2)); }
void launch(float* data) { scale<<<1, 1>>>(data, 1); }
";

struct Server {
    process: Child,
    port: u16,
    store: PathBuf,
}

impl Server {
    fn start(name: &str) -> Self {
        let store = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-server"));
        let _ = std::fs::remove_dir_all(&store);
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut command = Command::new(repository().join("tools/reapi-server"));
        let log = store.with_extension("log");
        command.arg(&store).arg(port.to_string()).process_group(0).stdout(Stdio::null());
        command.stderr(std::fs::File::create(&log).unwrap());
        let mut server = Self { process: command.spawn().unwrap(), port, store };
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert_eq!(server.process.try_wait().unwrap(), None, "{}", fs_err::read_to_string(&log).unwrap());
            std::thread::sleep(Duration::from_millis(20));
        }
        server
    }

    fn address(&self) -> String {
        format!("grpc://127.0.0.1:{}", self.port)
    }

    fn signal(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.process), signal).unwrap();
    }

    fn blobs(&self) -> Vec<PathBuf> {
        let all = files_under(&self.store.join("cas/objects"));
        all.into_iter().filter(|blob| blob.metadata().unwrap().len() > 0).collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        self.process.wait().unwrap();
    }
}

fn files_under(directory: &Path) -> Vec<PathBuf> {
    let paths = fs_err::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).filter(|it| !it.is_symlink());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

fn library(name: &str, attributes: &str) -> Project {
    let build = format!(
        "load('@rules_cuda//cuda:defs.bzl', 'cuda_library')\ncuda_library(name = 'k', srcs = ['k.cu'], {attributes})"
    );
    Project::with_files(name, &[("BUILD.bazel", &build), ("k.cu", KERNEL)])
}

/// Builds as a new user would, with an empty local store, and also gives every output.
fn build_afresh(project: &Project, args: &str) -> (Run, Outputs) {
    for directory in [project.outside.join("cache"), project.root.join("cukiln-out")] {
        let _ = std::fs::remove_dir_all(directory);
    }
    let run = project.cukiln(&format!("build {args}")).ok();
    let bin = project.root.join("cukiln-bin");
    let read = |path: PathBuf| (path.strip_prefix(&bin).unwrap().to_owned(), fs_err::read(path).unwrap());
    (run, Outputs(files_under(&bin).into_iter().map(read).collect()))
}

struct Outputs(BTreeMap<PathBuf, Vec<u8>>);

impl Outputs {
    #[track_caller]
    fn assert_same_as(&self, other: &Self) {
        assert!(!self.0.is_empty() && self.0.keys().eq(other.0.keys()));
        self.0.iter().for_each(|(path, bytes)| assert!(*bytes == other.0[path], "`{}` differs", path.display()));
    }
}

fn warnings(run: &Run) -> usize {
    run.stderr.matches("warning: remote server").count()
}
