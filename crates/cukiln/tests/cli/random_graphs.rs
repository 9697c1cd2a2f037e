//! Random dependency graphs of every rule and edge must link, and hold each device variable once.

use std::fmt::Write;

use proptest::prelude::RngExt;

use crate::linking::device_definitions;
use crate::support::{Project, seeded};

const NODES: usize = 6;

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    CudaLibrary,
    CudaObjects,
    CcLibrary,
}

struct Node {
    rule: Rule,
    /// Each with whether it is an `implementation_deps` edge.
    deps: Vec<(usize, bool)>,
    uses_lto: bool,
    dlink: bool,
    alwayslink: bool,
    prebuilt: bool,
    has_unused_member: bool,
}

pub struct Graph(Vec<Node>);

pub fn seeds() -> std::ops::Range<u32> {
    crate::support::seeds("CUKILN_TEST_GRAPHS", 8)
}

impl Graph {
    pub fn random(seed: u32) -> Self {
        let mut random = seeded(seed);
        let lto_chance = [0.0, 0.5, 1.0][seed as usize % 3];
        let node = |index: usize| {
            let mut chance = |probability| random.random_bool(probability);
            let rule = if chance(0.6) {
                Rule::CudaLibrary
            } else if chance(0.6) || index == 0 {
                Rule::CudaObjects
            } else {
                Rule::CcLibrary
            };
            let deps = (0..index).map(|dep| (dep, chance(0.4))).collect::<Vec<_>>();
            let deps = deps.into_iter().filter(|_| chance(0.45)).collect();
            let [dlink, alwayslink, prebuilt, unused] =
                [0.35, 0.25, 0.35, 0.6].map(|it| chance(it) && rule == Rule::CudaLibrary);
            Node {
                rule,
                deps,
                uses_lto: chance(lto_chance),
                dlink,
                alwayslink,
                prebuilt,
                has_unused_member: unused && !dlink && !alwayslink,
            }
        };
        Self((0..NODES).map(node).collect())
    }

    /// The nodes whose device functions a node calls: its dependencies, looking through C++ libraries.
    fn callees(&self, deps: impl Iterator<Item = usize>) -> Vec<usize> {
        let through = |dep: usize| match self.0[dep].rule {
            Rule::CcLibrary => self.callees(self.0[dep].deps.iter().map(|it| it.0).collect::<Vec<_>>().into_iter()),
            _ => vec![dep],
        };
        deps.flat_map(through).collect()
    }

    fn callees_of(&self, index: usize) -> Vec<usize> {
        self.callees(self.0[index].deps.iter().map(|it| it.0))
    }

    fn tops(&self) -> impl Iterator<Item = usize> {
        (0..NODES).filter(|&index| self.0.iter().all(|node| node.deps.iter().all(|it| it.0 != index)))
    }

    /// How often the program's kernels call each node's device function.
    fn calls(&self) -> [usize; NODES] {
        let mut calls = [0; NODES];
        self.callees(self.tops()).into_iter().for_each(|top| calls[top] += 1);
        for index in (0..NODES).rev() {
            self.callees_of(index).into_iter().for_each(|callee| calls[callee] += calls[index]);
        }
        calls
    }

    fn write_sources(&self, project: &Project) {
        let (mut declarations, mut checks) = (String::new(), String::new());
        for (index, calls) in
            self.calls().into_iter().enumerate().filter(|&(index, _)| self.0[index].rule != Rule::CcLibrary)
        {
            let callees = self.callees_of(index);
            let externs: String = callees.iter().map(|it| format!("__device__ void visit{it}();\n")).collect();
            let visits: String = callees.iter().map(|it| format!("visit{it}(); ")).collect();
            let source = format!(
                "{externs}__device__ int count{index};\n__device__ void visit{index}() {{ ++count{index}; {visits}}}\n\
                 static __global__ void start() {{ visit{index}(); }}\nvoid run{index}() {{ start<<<1, 1>>>(); }}\n\
                 int read{index}() {{ int value = -1; cudaMemcpyFromSymbol(&value, count{index}, sizeof value); return value; }}\n"
            );
            project.write(format!("n{index}.cu"), source);
            write!(declarations, "void run{index}(); int read{index}(); ").unwrap();
            // Reading a count pulls its member in by a host symbol, so some are left to be found by device symbols alone.
            if index % 2 == 0 {
                write!(checks, " || read{index}() != {calls}").unwrap();
            }
        }
        let runs: String = self.callees(self.tops()).iter().map(|top| format!("run{top}(); ")).collect();
        project.write("main.cc", format!("{declarations}\nint main() {{ {runs}return false{checks}; }}\n"));
        project.write("plain.cc", "int plain() { return 0; }\n");
        project.write("unused.cu", "__device__ void absent();\nvoid lost();\n__global__ void unused() { absent(); }\nvoid idle() { lost(); }\n");
    }

    fn build_file(&self, imports_prebuilt: bool) -> String {
        let mut text = String::from("load('@rules_cuda//cuda:defs.bzl', 'cuda_library', 'cuda_objects')\n");
        for (index, node) in self.0.iter().enumerate() {
            let [deps, private] = [false, true].map(|kind| {
                node.deps.iter().filter(|it| it.1 == kind).map(|it| format!("n{}", it.0)).collect::<Vec<_>>()
            });
            let (dlink, alwayslink) = (u8::from(node.dlink), u8::from(node.alwayslink));
            let sources =
                format!("srcs = ['n{index}.cu'{}]", if node.has_unused_member { ", 'unused.cu'" } else { "" });
            let sources = format!("{sources}, archs = ['{}_90']", if node.uses_lto { "lto" } else { "sm" });
            // Its headers take half the time, and linking does not depend on the standard.
            let sources = format!("{sources}, copts = ['-std=c++14']");
            let start = match node.rule {
                _ if node.prebuilt && imports_prebuilt => {
                    format!("cc_import(static_library = 'prebuilt{index}.a', alwayslink = {alwayslink}")
                }
                Rule::CudaLibrary => {
                    format!("cuda_library({sources}, rdc = True, dlink = {dlink}, alwayslink = {alwayslink}")
                }
                Rule::CudaObjects => format!("cuda_objects({sources}"),
                Rule::CcLibrary => "cc_library(srcs = ['plain.cc']".to_owned(),
            };
            writeln!(text, "{start}, name = 'n{index}', deps = {deps:?}, implementation_deps = {private:?})").unwrap();
        }
        let tops: Vec<_> = self.tops().map(|top| format!("n{top}")).chain(["@cuda//:cuda_runtime".into()]).collect();
        text + &format!("cc_test(name = 'test', srcs = ['main.cc'], deps = {tops:?})\n")
    }

    /// Builds `//:test`, whose exit status says whether every count was right.
    pub fn build_in(&self, project: &Project) {
        self.write_sources(project);
        project.write("BUILD", self.build_file(false));
        for (index, node) in self.0.iter().enumerate().filter(|(_, node)| node.prebuilt) {
            project.cukiln(&format!("build n{index}")).ok();
            let archive = project.read(format!("cukiln-bin/libn{index}.{}", if node.alwayslink { "lo" } else { "a" }));
            project.write(format!("prebuilt{index}.a"), archive);
        }
        project.write("BUILD", self.build_file(true));
        project.cukiln("build //...").ok();
    }
}

#[test]
fn random_graphs_link_and_hold_each_device_variable_once() {
    // Graphs have many compiles in common.
    let shared = Project::new("graphs");
    for seed in seeds() {
        let (graph, project) = (Graph::random(seed), Project::new(&format!("graph-{seed}")).with_cache_of(&shared));
        graph.build_in(&project);
        let program = project.read("cukiln-bin/test");
        for (index, node) in graph.0.iter().enumerate().filter(|(_, node)| node.rule != Rule::CcLibrary) {
            // A variable that the host never reads may be optimised away.
            let allowed = if index % 2 == 0 || !node.uses_lto { 1..=1 } else { 0..=1 };
            assert!(
                allowed.contains(&device_definitions(&program, &format!("count{index}"))),
                "seed {seed}, node {index}"
            );
        }
        assert_eq!(device_definitions(&program, "_Z6unusedv"), 0, "seed {seed}");
    }
}
