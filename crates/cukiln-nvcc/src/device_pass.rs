//! When cicc may be given a slice of its input.
//!
//! The lists hold only what has been seen to give nvcc's own bytes.

use crate::{Command, Plan, Role};

/// Compiler versions, as major and minor, on which slicing has been checked.
const SLICED_VERSIONS: &[[u32; 2]] = &[[12, 9], [13, 0], [13, 5]];

/// cicc's flags under which unused declarations leave no trace. A flag's value is not compared.
const SLICEABLE_FLAGS: &str = "--c++11 --c++14 --c++17 --c++20 --static-host-stub --device-hidden-visibility \
    --frandom-seed --gnu_version --clang --clang_version --unicode_source_kind --display_error_number \
    --orig_src_file_name --orig_src_path_name --allow_managed --device-c --extended-lambda --relaxed_constexpr \
    --unsigned_chars --unsigned_wchar_t --arm_cross_compiler --diag_suppress --promote_warnings --pending_instantiations \
    -w -Werror -arch -m64 --no-version-ident -ftz -prec_div -prec_sqrt -fmad -fast-math --gen_div_approx_ftz -O3 \
    -generate-line-info --include_file_name -tused --module_id_file_name --gen_c_file_name --stub_file_name \
    --gen_device_file_name --gen_module_id_file --simt-only -o";

/// A run of cicc with one of these reads its whole input. The other passes are those of any relocatable compile.
const LTO_FLAGS: [&str; 2] = ["-lto", "-olto"];

pub fn is_checked(plan: &Plan) -> bool {
    plan.version().is_some_and(|[major, minor, _]| SLICED_VERSIONS.contains(&[major, minor]))
}

/// Why the plan's device passes must see their whole input, if they must.
pub fn reason_not_to_slice(plan: &Plan) -> Option<String> {
    if !is_checked(plan) {
        return Some("it has not been checked on this toolkit".into());
    }
    let flags = plan.with_role(Role::Cicc).flat_map(|command| &command.args).filter(|arg| arg.starts_with('-'));
    let mut names = flags.map(|flag| flag.split_once('=').map_or(&**flag, |(name, _)| name));
    let unknown = names.find(|name| !SLICEABLE_FLAGS.split_whitespace().chain(LTO_FLAGS).any(|known| known == *name));
    unknown.map(|flag| format!("of cicc's flag `{flag}`"))
}

pub fn makes_lto(cicc: &Command) -> bool {
    LTO_FLAGS.iter().any(|flag| cicc.has(flag))
}
