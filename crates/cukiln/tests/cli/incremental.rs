//! After any sequence of edits, a build gives what a clean one gives.

use std::time::{Duration, SystemTime};

use proptest::prelude::RngExt;
use proptest::test_runner::TestRng;

use crate::support::{Project, seeded, seeds};

const BUILD: &str = r#"load("@rules_cuda//cuda:defs.bzl", "cuda_library")
cc_library(name = "headers", hdrs = glob(["*/*.h"]), includes = ["first", "second"], defines = ["FROM_BUILD=10"])
cuda_library(name = "kernel", srcs = ["src/k.cu"], copts = ["-std=c++14"], deps = [":headers"])
cc_binary(name = "program", srcs = glob(["src/*.cc"]), deps = [":kernel", ":headers"])
"#;
const KERNEL: &str = "#include \"value.h\"\n#include <outside.h>\n\
    __global__ void k(int* p) { *p = VALUE + 100 * OUTSIDE + 10000 * /*device*/10; }\n\
    int launch(int* p) { k<<<1, /*launch*/10>>>(p); return FROM_FLAG + 100 * FROM_TOOL; }\n\
    int spare() { return /*host*/10 + 100 * FROM_BUILD; }\n";
const MAIN: &str = "#include \"value.h\"\n#include <outside.h>\nint launch(int*);\n\
    const char* about = __FILE__ \" \" __DATE__ \" \" __TIME__;\n\
    int main() { return launch(0) + VALUE * OUTSIDE * FROM_BUILD * FROM_TOOL * FROM_FLAG * /*main*/10; }\n";
/// With `../sabotage` there, it edits a header just after a compile has read it.
const COMPILER: &str = "case \"$0\" in *++) real=g++;; *) real=gcc;; esac\n\
    $real -DFROM_TOOL=NUMBER \"$@\"; status=$?\n\
    case \" $* \" in *' -c '*) mv ../sabotage second/value.h 2>/dev/null;; esac\nexit $status";

struct Scene {
    project: Project,
    random: TestRng,
    uses_launcher: bool,
    flag: u32,
    history: Vec<String>,
}

impl Scene {
    fn new(seed: u32) -> Self {
        let files = [
            ("BUILD", BUILD),
            ("src/k.cu", KERNEL),
            ("src/main.cc", MAIN),
            ("second/value.h", "#define VALUE 10\n"),
            ("../one/outside.h", "#define OUTSIDE 1\n"),
            ("../two/outside.h", "#define OUTSIDE 2\n"),
        ];
        let mut project = Project::with_files(&format!("incremental-{}", seed % 2), &files);
        project.env.extend([
            ("CPATH", project.outside.join("one")),
            ("CC", project.outside.join("tools/gcc")),
            ("SOURCE_DATE_EPOCH", "1".into()),
        ]);
        let scene = Self { project, random: seeded(seed), uses_launcher: seed % 4 == 3, flag: 10, history: Vec::new() };
        scene.write_compiler(10);
        scene
    }

    fn write_compiler(&self, number: u32) {
        for name in ["../tools/gcc", "../tools/g++"] {
            self.project.write_script(name, &COMPILER.replace("NUMBER", &number.to_string()));
        }
    }

    /// Replaces the two digits after `mark`, so that the file keeps its size.
    fn set(&self, path: &str, mark: &str, number: u32) {
        let mut text = String::from_utf8(self.project.read(path)).unwrap();
        let start = text.find(mark).unwrap() + mark.len();
        text.replace_range(start..start + 2, &number.to_string());
        self.project.write(path, text);
    }

    fn main_file(&self) -> (&'static str, &'static str) {
        if self.project.root.join("src/main.cc").exists() {
            ("src/main.cc", "src/other.cc")
        } else {
            ("src/other.cc", "src/main.cc")
        }
    }

    fn edit(&mut self) {
        // Few numbers, so that earlier states come back and their results are found.
        let (kind, number) = (self.random.random_range(0..16), self.random.random_range(10..13));
        self.history.push(format!("edit {kind} to {number}"));
        let (root, header) = (self.project.root.clone(), format!("#define VALUE {number}\n"));
        match kind {
            0 => self.set("src/k.cu", "/*device*/", number),
            1 => self.set("src/k.cu", "/*launch*/", number),
            2 => self.set("src/k.cu", "/*host*/", number),
            3 => self.set(self.main_file().0, "/*main*/", number),
            4 => self.project.write("second/value.h", header),
            5 => self.set("BUILD", "FROM_BUILD=", number),
            6 => self.flag = number,
            7 => drop(self.project.env.insert("CPATH", self.project.outside.join(["one", "two"][number as usize % 2]))),
            8 => drop(self.project.env.insert("SOURCE_DATE_EPOCH", (number * 100_000).to_string().into())),
            9 => self.write_compiler(number),
            10 => fs_err::rename(root.join(self.main_file().0), root.join(self.main_file().1)).unwrap(),
            11 | 12 => {
                let shadow = ["first/value.h", "src/value.h"][kind - 11];
                fs_err::remove_file(root.join(shadow))
                    .unwrap_or_else(|_| self.project.write(shadow, header.replace('\n', "0\n")));
            }
            13 => {
                let path = root.join("second/value.h");
                let times =
                    [path.metadata().unwrap().modified().unwrap(), SystemTime::UNIX_EPOCH + Duration::from_secs(1000)];
                self.project.write("second/value.h", header);
                std::fs::File::open(path).unwrap().set_modified(times[number as usize % 2]).unwrap();
            }
            14 => self.project.write("src/k.cu", [&b"\n"[..], &self.project.read("src/k.cu")].concat()),
            _ => {
                self.set("src/k.cu", "/*host*/", self.history.len() as u32 + 20);
                self.project.write("../sabotage", header);
                self.build();
                // It is still there if nothing had to be compiled.
                let _ = std::fs::remove_file(self.project.outside.join("sabotage"));
            }
        }
    }

    fn build(&mut self) -> Vec<u8> {
        self.history.push("build".into());
        let flag = format!("-DFROM_FLAG={}", self.flag);
        let (command, output) = match self.uses_launcher {
            true => (format!("nvcc -ccbin ../tools/g++ -Ifirst -Isecond -DFROM_BUILD=1 {flag} -c src/k.cu"), "k.o"),
            false => (format!("build //:program --copt={flag} --@rules_cuda//cuda:copts={flag}"), "cukiln-bin/program"),
        };
        self.project.cukiln(&command).ok();
        self.project.read(output)
    }
}

fn check_sequences(parity: u32) {
    for seed in seeds("CUKILN_TEST_EDITS", 4).filter(|seed| seed % 2 == parity) {
        let mut scene = Scene::new(seed);
        for _ in 0..scene.random.random_range(2..5) {
            scene.build();
            // The first follows the build at once, often in the same tick of the file system's clock.
            for _ in 0..scene.random.random_range(1..3) {
                scene.edit();
            }
        }
        let incremental = scene.build();
        scene.project.cukiln("clean").ok();
        scene.project.env.insert("CUKILN_CACHE_DIR", scene.project.outside.join("empty-cache"));
        assert!(scene.build() == incremental, "seed {seed}: {:?}", scene.history);
    }
}

#[test]
fn even_edit_sequences_end_as_a_clean_build_does() {
    check_sequences(0);
}

#[test]
fn odd_edit_sequences_end_as_a_clean_build_does() {
    check_sequences(1);
}
