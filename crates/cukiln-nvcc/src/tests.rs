//! The parsers that only this crate sees.

use std::path::{Path, PathBuf};

use cukiln_slice::Origin;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::arch_tests::ArchTests;
use crate::libraries::Libraries;
use crate::sharing::occupancy::{Proviso, take_report};
use crate::sharing::printed_arch::{STAND_IN, fill_in};
use crate::{CommandLine, markers, parse_depfile, shell, strings};

#[test]
fn a_line_that_the_shell_would_interpret_is_refused() {
    let split = |line| shell::split(line, |name| (name == "DIR").then_some("/a b"));
    assert_eq!(
        split(r#""$DIR/cicc" -D "S=\"a\b\"" '' x\ y"#),
        Some(strings(["/a b/cicc", "-D", r#"S="a\b""#, "", "x y"]))
    );
    assert_eq!(["a \"$HOME\"", "a `b`", "a *.o", "a; b", "a \"b", "a ~"].map(split), [const { None }; 6]);
}

#[test]
fn thread_counts_are_taken_out_of_the_command_line() {
    for spelling in ["-t 4", "-t4", "-t=4", "--threads 4", "--threads=4 --jobserver"] {
        let args: Vec<_> = format!("-Xcompiler -t1 {spelling} -Xptxas -v a.cu").split(' ').map(str::to_owned).collect();
        let line = CommandLine::parse(&args).unwrap();
        assert_eq!((line.threads, line.args.join(" ").as_str()), (Some(4), "-Xcompiler -t1 -Xptxas -v a.cu"));
    }
}

#[test]
fn architectures_agree_only_if_every_use_of_the_macro_is_understood() {
    let agree = |text: &str| ArchTests::in_file(text.replace('@', "__CUDA_ARCH__").as_bytes()).agree(800, 860);
    let agreeing = [
        "#if !defined(@) || (@ >= 700 && @ < 900) /* @ */\n#endif // @",
        "#ifdef @\n#elif @ \\\r\n == 900\nconst char* s = \"@\";",
        "#if @ && x",
        "#define _CG_CUDA_ARCH @\n#if x && 900 <= _CG_CUDA_ARCH\nNV_PROVIDES_SM_80",
    ];
    let differing = [
        "#if @ >= 860",
        "NV_IS_EXACTLY_SM_86",
        "NV_PROVIDES_SM_##n",
        "int a = _CCCL_PTX_ARCH();",
        "#if 1 + 859 <= @",
        "NV_TARGET_MINIMUM_SM_INTEGER",
        "#if 60 + @ >= 900",
        "#if @ >= 900 - 50",
        "#if (@) == 800",
        "#define V @",
        "int a = @;",
        "#if !@ == 1",
        "#if @ < 01500",
        "auto s = \"/*\"; int a = @; /**/",
    ];
    assert_eq!(agreeing.map(agree), [true; 4]);
    assert_eq!(differing.map(agree), [false; 14]);
}

#[test]
fn third_party_headers_beside_the_libraries_are_user_code() {
    let libraries = Libraries::new(&["/usr/include".into()], &["/usr/include/c++/12".into(), "/usr/include".into()]);
    let origin = |name: &str| libraries.origin_of(&Path::new("/usr/bin/..//include").join(name));
    assert_eq!(["c++/12/vector", "stdio.h", "bits/types.h"].map(origin), [Origin::System; 3]);
    assert_eq!(["cuda_fp16.h", "crt/host_config.h"].map(origin), [Origin::Toolkit; 2]);
    assert_eq!(["eigen3/Eigen/Core", "curl/curl.h", "zlib.h", "../../home/cuda.h"].map(origin), [Origin::User; 4]);
    let environment = Libraries::new(&[], &["/envs/clang/include".into(), "/envs/clang/lib/clang/20/include".into()]);
    assert_eq!(environment.origin_of(Path::new("/envs/clang/include/zlib.h")), Origin::User);
    assert_eq!(environment.origin_of(Path::new("/envs/clang/lib/clang/20/include/stddef.h")), Origin::System);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn quoted_words_are_split_back(words in prop::collection::vec("[a $`'\"\\\\*é;=-]{0,6}", 0..5)) {
        let line = shlex::try_join(words.iter().map(String::as_str)).unwrap();
        prop_assert_eq!(shell::split(&line, |_| None), Some(words));
    }

    #[test]
    fn paths_come_back_from_depfiles_and_markers(paths in prop::collection::hash_set("[a/ $#\"é]{1,8}", 1..5)) {
        let expected: Vec<_> = paths.iter().map(PathBuf::from).collect();
        let escaped = paths.iter().map(|path| path.replace('$', "$$").replace(' ', "\\ ").replace('#', "\\#"));
        let depfile = format!("out.o: {}\nphony:\n", escaped.collect::<Vec<_>>().join(" \\\n "));
        prop_assert_eq!(&parse_depfile(depfile.as_bytes()), &expected);
        let text: String = paths.iter().map(|path| format!("# 1 \"{}\" 1\nx\n", path.replace('"', "\\\"").replace('é', "\\303\\251"))).collect();
        prop_assert_eq!(markers::files_read(text.as_bytes()).into_keys().map(PathBuf::from).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_printed_architecture_is_filled_in_only_where_it_is_plainly_stored() {
    let fill = |body: &str| {
        let ptx = format!(".target sm_86\n.entry a(\n{{\n{body}\n}}\n.entry b(\n{{\n\tadd.s32 \t%r2, %r2, 860;\n}}\n");
        fill_in(&ptx.replace('@', &STAND_IN.to_string()), 860).map(|filled| filled == ptx.replace('@', "860"))
    };
    let stored = "\tmov.u32 \t%r2, @;\n\tst.local.v2.u32 \t[%rd2], {%r21, %r2};\n\tst.local.u32 \t[%rd2+8], @;";
    assert_eq!(fill(stored), Some(true));
    for body in [
        format!("{stored}\n\tmov.u32 \t%r2, 0;"),
        format!("{stored}\n\tmov.u32 \t%r3, 860;"),
        "\tselp.b32 \t%r2, @, 0, %p1;".into(),
        format!("\tmov.b64 \t%rd1, {};", i64::from(STAND_IN) << 32 | 7),
        format!("\tmov.b64 \t%rd1, {};", -1 << 32 | i64::from(STAND_IN)),
        format!(".global .b8 table[4] = {:?};", STAND_IN.to_le_bytes()),
    ] {
        assert_eq!(fill(&body), None, "{body}");
    }
}

#[test]
fn a_proviso_holds_only_for_kernels_whose_bounds_are_understood() {
    let mut messages =
        b"k.cu(1): warning\n\n\nFunc k: maxIn = 26, maxOut = 9\nCurrent max-in = 26, 1,\n\t.loop\n\n".to_vec();
    assert_eq!(take_report(&mut [&messages[..], b"Warning: late\n"].concat()), None);
    let report = take_report(&mut messages);
    assert_eq!(messages, b"k.cu(1): warning\n\n");
    for (head, expected) in [
        (".entry k(\n)", [true, false]),
        (".entry k(\n)\n.maxntid 128, 1, 1", [true, false]),
        (".entry k(\n)\n.maxntid 8, 15, 1\n.minnctapersm 2", [false, true]),
        (".entry k(\n)\n.maxntid 1024\n.minnctapersm 2", [true, false]),
        (".entry k(\n)\n.maxntid 128\n.minnctapersm 9", [false, false]),
        (".entry k(\n)\n.maxnreg 32", [false, false]),
        (".func k(\n)", [false, false]),
    ] {
        let ptx = format!(".target sm_80\n.extern .func vprintf\n;\n.visible {head}\n{{\n}}\n");
        let provisos = [Proviso::RegistersLimitBlocks, Proviso::BoundsFixRegisters];
        assert_eq!(provisos.map(|it| it.unsettled(&ptx, report.as_deref()) == Some(Vec::new())), expected, "{head}");
    }
}
