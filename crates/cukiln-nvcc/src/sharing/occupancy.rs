//! Tells from one architecture's PTX that cicc's tuning for occupancy would not differ for another.
//!
//! cicc recomputes values to bring a kernel under a count of registers, which it derives from how many blocks and threads
//! a multiprocessor holds. docs/shortcuts.md says how the limits here were established.

use super::ptx;

/// Makes cicc report each function's live values on its standard error. The PTX stays the same.
pub const REPORT_FLAGS: [&str; 2] = ["--Xopt", "-dump-remat=1"];
const REPORT_HEAD: &str = "Func ";

/// For a block's threads times their live values. It leaves a margin above the largest that was seen to differ.
const FEWEST_LIVE_VALUES: u32 = 3328;
/// What every architecture's multiprocessor holds with room to spare.
const MOST_BLOCKS: u32 = 8;
const MOST_THREADS: u32 = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Proviso {
    /// Each kernel with launch bounds needs so many registers that the architecture's limit on blocks is out of reach.
    RegistersLimitBlocks,
    /// Each kernel states how many of its blocks must fit, which settles its registers.
    BoundsFixRegisters,
}

impl Proviso {
    /// The kernels for which it does not hold. `None` if another kind of function may differ too.
    ///
    /// `report` is from [`take_report`], if cicc was asked for one.
    pub fn unsettled(self, ptx: &str, report: Option<&str>) -> Option<Vec<String>> {
        let definitions = ptx::parts(ptx).skip(1).filter(|function| !function.starts_with(".extern "));
        let holds = |function: &&str| Kernel::parse(function).is_some_and(|kernel| self.holds_for(&kernel, report));
        definitions.filter(|it| !holds(it)).map(|function| ptx::kernel_name(function).map(str::to_owned)).collect()
    }

    fn holds_for(self, kernel: &Kernel, report: Option<&str>) -> bool {
        let (Some(threads), blocks @ (None | Some(1..=MOST_BLOCKS))) = (kernel.threads, kernel.blocks) else {
            return self == Self::RegistersLimitBlocks && kernel.threads.or(kernel.blocks).is_none();
        };
        match self {
            Self::BoundsFixRegisters => blocks.is_some_and(|blocks| threads.saturating_mul(blocks) <= MOST_THREADS),
            // cicc leaves alone a kernel that it does not report, which has no value to carry between blocks of code.
            Self::RegistersLimitBlocks => report.is_some_and(|report| {
                let head = format!("{REPORT_HEAD}{}: maxIn = ", kernel.name);
                let counts = report.lines().filter_map(|line| line.strip_prefix(&head)?.split(',').next());
                counts
                    .map(|count| count.parse().unwrap_or(0))
                    .all(|it| threads.saturating_mul(it) >= FEWEST_LIVE_VALUES)
            }),
        }
    }
}

struct Kernel<'p> {
    name: &'p str,
    threads: Option<u32>,
    blocks: Option<u32>,
}

impl<'p> Kernel<'p> {
    /// `None` for a function that is not a kernel, and for a directive whose effect is unknown.
    fn parse(function: &'p str) -> Option<Self> {
        let mut kernel = Self { name: ptx::kernel_name(function)?, threads: None, blocks: None };
        for line in function.lines().skip(1).take_while(|line| *line != "{").filter(|line| line.starts_with('.')) {
            let (directive, values) = line.split_once(' ')?;
            let product = values.split(", ").try_fold(1u32, |all, value| all.checked_mul(value.parse().ok()?))?;
            match directive {
                ".maxntid" => kernel.threads = Some(product),
                ".minnctapersm" => kernel.blocks = Some(product),
                _ => return None,
            }
        }
        Some(kernel)
    }
}

/// Takes the report off the end of cicc's messages. `None` if it has other text in it, which cannot be told apart.
pub fn take_report(messages: &mut Vec<u8>) -> Option<String> {
    let start = memchr::memmem::find(messages, format!("\n{REPORT_HEAD}").as_bytes()).unwrap_or(messages.len());
    let report = String::from_utf8(messages.split_off(start)).ok()?;
    let is_known = |line: &str| [REPORT_HEAD, "Current max-in = ", "\t"].iter().any(|it| line.starts_with(it));
    report.lines().all(|line| line.is_empty() || is_known(line)).then(|| format!("\n{report}"))
}
