//! What existing workspaces use: other repositories, generated files, tests, queries and editors.

mod against_bazel;
mod bad_input;
mod editors;
mod generating;
mod laziness;
mod modules;
mod querying;
mod repository_rules;
mod settings;
mod testing;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use crate::support::{CUKILN, Project, Run};

/// A project whose files each start with a line `=== PATH`. It has an empty registry, so that nothing asks a real one.
fn project(name: &str, files: &str) -> Project {
    let mut project = Project::new(&format!("workspaces/{name}"));
    project.write("../home/.bazelrc", "common --registry=file:///nowhere");
    project.env.insert("HOME", project.outside.join("home"));
    project.add(files);
    project
}

impl Project {
    fn add(&self, files: &str) {
        for (path, text) in
            format!("\n{files}\n").split("\n=== ").skip(1).map(|it| it.split_once('\n').unwrap_or((it, "")))
        {
            self.write(path, format!("{}\n", text.trim_end()));
        }
    }

    fn sh(&self, script: &str) -> String {
        self.run("bash", &["-ec", script]).ok().stdout.trim().to_owned()
    }

    fn text(&self, path: &str) -> String {
        String::from_utf8(self.read(path)).unwrap()
    }

    fn query(&self, expression: &str) -> Run {
        self.run(CUKILN, &["query", expression])
    }
}

/// Serves the directory `served` beside a project, on loopback.
struct Server {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    fn start(project: &Project) -> Self {
        let (listener, directory) = (TcpListener::bind("127.0.0.1:0").unwrap(), project.outside.join("served"));
        fs_err::create_dir_all(&directory).unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let head: Vec<_> =
                    BufReader::new(&stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
                let path = head[0].split(' ').nth(1).unwrap()[1..].to_owned();
                let (status, body) = std::fs::read(directory.join(&path)).map_or((404, Vec::new()), |body| (200, body));
                let length = if path == "endless" { 1 << 40 } else { body.len() };
                requests.lock().unwrap().push(path);
                let head = format!("HTTP/1.1 {status} -\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n");
                let _ = stream.write_all(&[head.as_bytes(), &body].concat());
            }
        });
        server
    }

    /// The paths that were asked for since the last call.
    fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}
