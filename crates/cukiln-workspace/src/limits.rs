//! The limits on input. Each is far above real use, and turns a mistake into a quick, clear error.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::{Cell, RefCell};
use std::path::Path;

use anyhow::Result;
use starlark::eval::Evaluator;

use crate::Problem;

const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_CALL_DEPTH: usize = 200;
const MAX_STEPS: u64 = 100_000_000;
const MAX_MEMORY_BYTES: isize = 1 << 30;
const MAX_NESTING: usize = 1000;
const MAX_OPERATORS: usize = 10_000;
/// The stack of a thread that loads or analyses, both of which recurse. Only the part that is used costs memory.
pub const STACK_BYTES: usize = 1 << 30;

/// Reads a text file as any editor may have saved it. `shown` is its name in messages.
pub fn read_text(path: &Path, shown: &str) -> Result<String> {
    if fs_err::metadata(path)?.len() > MAX_FILE_BYTES {
        return Err(Problem::new(format!("`{shown}` is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)).into());
    }
    let bytes = fs_err::read(path)?;
    if bytes.contains(&0) {
        return Err(Problem::new(format!("`{shown}` is not UTF-8 text")).hint("save it as UTF-8").into());
    }
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Refuses an expression so deep that the parser or the compiler, which recurse, would run out of stack.
pub fn check_depth(text: &str, shown: &str) -> Result<(), Problem> {
    if text.len() < MAX_OPERATORS {
        return Ok(());
    }
    // For each open bracket, the operators since the last comma. Each makes the tree one level deeper.
    let (mut operators, mut total, mut rest) = (vec![0], 0, text.as_bytes());
    while let Some((&byte, after)) = rest.split_first() {
        let start = std::mem::replace(&mut rest, after);
        match byte {
            b'#' => rest = &rest[rest.iter().position(|&it| it == b'\n').unwrap_or(rest.len())..],
            b'"' | b'\'' => rest = after_string(start),
            b'\\' => rest = rest.get(1..).unwrap_or_default(),
            b')' | b']' | b'}' if operators.len() > 1 => total -= operators.pop().unwrap_or_default(),
            b',' | b'\n' if byte == b',' || operators.len() == 1 => {
                total -= operators.last_mut().map_or(0, std::mem::take)
            }
            _ if b"([{+-*/%|&^~<>.:".contains(&byte) || WORD_OPERATORS.iter().any(|it| start.starts_with(it)) => {
                total += 1;
                operators.last_mut().into_iter().for_each(|count| *count += 1);
                operators.extend(b"([{".contains(&byte).then_some(0));
            }
            _ => {}
        }
        if operators.len() > MAX_NESTING || total > MAX_OPERATORS {
            let line = text.as_bytes()[..text.len() - rest.len()].iter().filter(|&&it| it == b'\n').count() + 1;
            let limits = format!("the limit of {MAX_NESTING} nested brackets or {MAX_OPERATORS} chained operators");
            return Err(Problem::new(format!("an expression is past {limits}")).at(format!("{shown}:{line}")));
        }
    }
    Ok(())
}

const WORD_OPERATORS: [&[u8]; 5] = [b"not ", b"or ", b"and ", b"if ", b"for "];

fn after_string(text: &[u8]) -> &[u8] {
    let quote = &text[..if text.starts_with(&[text[0]; 3]) { 3 } else { 1 }];
    let mut rest = &text[quote.len()..];
    while !rest.is_empty() && !rest.starts_with(quote) {
        rest = rest.get(if rest[0] == b'\\' { 2 } else { 1 }..).unwrap_or_default();
    }
    rest.get(quote.len()..).unwrap_or_default()
}

thread_local! {
    /// How many more bytes this thread may take, while it evaluates a file.
    static ALLOWANCE: Cell<Option<isize>> = const { Cell::new(None) };
    static FILE: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Runs `evaluate`, which evaluates the file `shown`, within the limits.
pub fn limited<'v, 'a, 'e, T>(
    eval: &mut Evaluator<'v, 'a, 'e>,
    shown: &str,
    evaluate: impl FnOnce(&mut Evaluator<'v, 'a, 'e>) -> Result<T>,
) -> Result<T> {
    eval.set_max_callstack_size(MAX_CALL_DEPTH)?;
    eval.set_max_tick_count(MAX_STEPS)?;
    FILE.set(shown.to_owned());
    ALLOWANCE.set(Some(MAX_MEMORY_BYTES));
    let result = evaluate(eval);
    ALLOWANCE.set(None);
    result
}

/// An allocator that enforces the limit on Starlark's memory. The interpreter's own check comes between steps, and one
/// step, such as `[0] * 2000000000`, can ask for more than the machine has.
pub struct Metered<A>(pub A);

fn charge(bytes: isize) {
    let Some(left) = ALLOWANCE.get().map(|left| left.saturating_sub(bytes)) else { return };
    ALLOWANCE.set(Some(left).filter(|&left| left >= 0));
    if left < 0 {
        // An allocator can neither return an error nor unwind.
        let limit = MAX_MEMORY_BYTES >> 30;
        FILE.with_borrow(|file| {
            eprintln!("error: evaluating `{file}` needs more than the limit of {limit} GiB of memory")
        });
        std::process::exit(1);
    }
}

// SAFETY: every call is passed on unchanged.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Metered<A> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        charge(layout.size() as isize);
        unsafe { self.0.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        charge(layout.size() as isize);
        unsafe { self.0.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        charge(size as isize - layout.size() as isize);
        unsafe { self.0.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        charge(-(layout.size() as isize));
        unsafe { self.0.dealloc(pointer, layout) }
    }
}
