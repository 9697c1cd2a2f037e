//! The JUnit report of a test that writes none itself.

use super::attempt::Report;

pub fn report(name: &str, Report { verdict, seconds }: &Report, log: &str) -> String {
    let (name, log, failures) = (escape(name), escape(log), u8::from(!verdict.passed()));
    let failure =
        if failures == 0 { String::new() } else { format!("<failure message=\"{}\"/>", escape(&verdict.to_string())) };
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="{name}" tests="1" failures="{failures}" errors="0" time="{seconds:.3}">
    <testcase name="{name}" classname="{name}" time="{seconds:.3}">{failure}</testcase>
    <system-out>{log}</system-out>
  </testsuite>
</testsuites>
"#
    )
}

/// XML cannot hold most control characters in any form.
fn escape(text: &str) -> String {
    let is_forbidden = |it: char| (it < ' ' && !"\t\n\r".contains(it)) || it == '\u{fffe}' || it == '\u{ffff}';
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace(is_forbidden, "\u{fffd}")
}
