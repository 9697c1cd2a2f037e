//! Each file in `plans/` is what one toolkit printed for
//! `nvcc --dryrun --keep --keep-dir /proc/self/fd/0 -c k.cu -o k.o -MD -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=[sm_90,compute_90]`,
//! with its root written as `/cuda`.

use cukiln_nvcc::{Plan, RESULT, Role};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn recorded(version: &str) -> String {
    fs_err::read_to_string(format!("{}/tests/plans/{version}.txt", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Each command with the commands that it waits for, in no particular order.
fn edges(plan: &Plan) -> Vec<(String, Vec<String>)> {
    let name = |index: usize| format!("{:?} {:?}", plan.commands[index].role, plan.commands[index].writes);
    let needs =
        |index: usize| plan.commands[index].reads.iter().map(|file| name(plan.writer_of(file).unwrap())).collect();
    let mut edges: Vec<_> = (0..plan.commands.len()).map(|index| (name(index), needs(index))).collect();
    edges.sort();
    edges
}

#[test]
fn every_toolkits_plan_becomes_the_same_graph() {
    for version in ["12.0", "12.9", "13.0", "13.5"] {
        let plan = Plan::parse(&recorded(version), &[]).unwrap();
        let [major, minor, _] = plan.version().unwrap();
        assert_eq!(format!("{major}.{minor}"), version);
        assert_eq!((plan.output.as_str(), plan.depfile.as_deref()), ("k.o", Some("k.d")), "{version}");
        let roles = [Role::Preprocess, Role::Cudafe, Role::Cicc, Role::Ptxas, Role::Fatbinary, Role::HostCompile];
        assert_eq!(roles.map(|role| plan.with_role(role).count()), [3, 1, 2, 2, 1, 1], "{version}");
        let last = plan.with_role(Role::HostCompile).next().unwrap();
        let writers: Vec<_> = last.reads.iter().map(|file| plan.commands[plan.writer_of(file).unwrap()].role).collect();
        assert_eq!(
            (writers, &last.writes[..]),
            (vec![Role::Cudafe, Role::Cicc, Role::Fatbinary], &[RESULT.to_owned()][..])
        );
        assert!(plan.commands.iter().flat_map(|command| &command.writes).all(|file| !file.ends_with(".gpu")));
    }
}

#[test]
fn a_plan_with_an_unknown_tool_or_file_is_refused() {
    let text = recorded("13.0");
    let refusal = |text: String| Plan::parse(&text, &[]).unwrap_err().to_string();
    assert!(refusal(format!("{text}#$ tileiras in -o out\n")).contains("`tileiras`"));
    assert!(refusal(text.replace("fatbinary ", "fatbinary /proc/self/fd/0/new.bin ")).contains("`new.bin`"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_order_of_commands_does_not_matter(order in Just((0..11).collect::<Vec<usize>>()).prop_shuffle()) {
        let text = recorded("13.0");
        let lines: Vec<_> = text.lines().collect();
        let (variables, commands) = lines.split_at(lines.len() - order.len());
        let shuffled: Vec<_> = variables.iter().copied().chain(order.iter().map(|&index| commands[index])).collect();
        prop_assert_eq!(edges(&Plan::parse(&shuffled.join("\n"), &[]).unwrap()), edges(&Plan::parse(&text, &[]).unwrap()));
    }
}
