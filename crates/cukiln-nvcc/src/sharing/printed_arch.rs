//! Lets slices be equal though their code prints `__CUDA_ARCH__`: cicc compiles a stand-in, and each PTX gets its own value.

use super::ptx;

/// An `int` that no program is likely to compute.
pub const STAND_IN: u32 = 1_937_284_651;

/// The PTX that cicc would have made with `value`. `None` unless it has done nothing with the stand-in but store it.
pub fn fill_in(ptx: &str, value: u32) -> Option<String> {
    let (stand_in, value) = (STAND_IN.to_string(), value.to_string());
    let as_bytes = STAND_IN.to_le_bytes().map(|byte| byte.to_string()).join(", ");
    if ptx.contains(&as_bytes) || words(ptx).any(packs_the_stand_in) {
        return None;
    }
    // cicc would have loaded the value once for the two uses.
    let is_plain = |function: &str| words(function).all(|word| word != value) && only_stores(function, &stand_in);
    let mut functions = ptx::parts(ptx).filter(|function| function.contains(&stand_in));
    functions.all(is_plain).then(|| ptx.replace(&stand_in, &value))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_ascii_alphanumeric() && it != '%')
}

/// Two neighbouring arguments can become one number of 64 bits.
fn packs_the_stand_in(word: &str) -> bool {
    let Some(number) = word.parse::<u64>().ok().filter(|&it| it != u64::from(STAND_IN)) else { return false };
    [number, number.wrapping_neg()].iter().any(|&bits| [bits as u32, (bits >> 32) as u32].contains(&STAND_IN))
}

fn only_stores(function: &str, stand_in: &str) -> bool {
    let stores = |line: &str, operand: &str| {
        let stored = line.strip_prefix("\tst.").and_then(|rest| rest.split_once("], "));
        stored.is_some_and(|(_, values)| words(values).any(|word| word == operand))
    };
    function.lines().filter(|line| line.contains(stand_in)).all(|line| {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["mov.u32" | "mov.b32", register, number] if number.strip_suffix(';') == Some(stand_in) => {
                let register = register.trim_end_matches(',');
                let mut uses = function.lines().filter(|it| *it != line && words(it).any(|word| word == register));
                uses.all(|it| stores(it, register))
            }
            _ => stores(line, stand_in),
        }
    })
}
