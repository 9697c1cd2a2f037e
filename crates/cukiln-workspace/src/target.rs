//! A call of a rule, as plain data.

use crate::attributes::EDGES;
use crate::{Label, Problem, RuleKind, Value};

pub(crate) const SIZES: [&str; 4] = ["small", "medium", "large", "enormous"];
pub(crate) const TIMEOUTS: [&str; 4] = ["short", "moderate", "long", "eternal"];

#[derive(Clone, Debug)]
pub struct Target {
    pub label: Label,
    pub kind: RuleKind,
    /// The file and line of the call that declared it.
    pub location: String,
    pub(crate) attributes: Vec<(&'static str, Value)>,
}

impl Target {
    pub fn get(&self, name: &str) -> &Value {
        self.attributes.iter().find(|(known, _)| *known == name).map_or(&Value::None, |(_, value)| value)
    }

    pub fn is_set(&self, name: &str) -> bool {
        *self.get(name) == Value::Bool(true)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name).as_text().filter(|text| !text.is_empty())
    }

    pub fn texts(&self, name: &str) -> impl Iterator<Item = &str> {
        self.get(name).items().iter().filter_map(Value::as_text)
    }

    pub fn labels(&self, name: &str) -> impl Iterator<Item = &Label> {
        self.get(name).items().iter().filter_map(Value::as_label)
    }

    pub fn pairs(&self, name: &str) -> impl Iterator<Item = (&Value, &str)> {
        self.get(name).as_pairs()
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.texts("tags").any(|it| it == tag)
    }

    /// The targets and files that it needs.
    pub fn dependencies(&self) -> impl Iterator<Item = &Label> {
        EDGES.iter().flat_map(|attribute| self.labels(attribute))
    }

    /// The files that it writes under labels of their own.
    pub fn outputs(&self) -> impl Iterator<Item = &Label> {
        self.labels("outs").chain(self.labels("out"))
    }

    pub fn rule_name(&self) -> &str {
        self.text("rule").unwrap_or(self.kind.name())
    }

    /// Tests of other languages count.
    pub fn is_test(&self) -> bool {
        self.rule_name().ends_with("_test")
    }

    /// A test's size, and the name of its timeout.
    pub fn size_and_timeout(&self) -> Result<(&'static str, &'static str), Problem> {
        let index = |attribute: &str, names: [&str; 4], default| match self.text(attribute) {
            None => Ok(default),
            Some(given) => names.iter().position(|name| name.eq_ignore_ascii_case(given)).ok_or_else(|| {
                self.problem(format!("`{given}` is not a test's {attribute}")).hint(format!("use {}", names.join(", ")))
            }),
        };
        let size = index("size", SIZES, 1)?;
        Ok((SIZES[size], TIMEOUTS[index("timeout", TIMEOUTS, size)?]))
    }

    /// This target, as one that cannot be built. `reason` follows its label in messages.
    pub(crate) fn unsupported(mut self, rule: &str, reason: String) -> Self {
        let kind = RuleKind::Unsupported;
        self.attributes.retain(|(name, value)| kind.attribute(name).is_ok() && !matches!(value, Value::Sum(_)));
        self.attributes.extend([("rule", Value::Text(rule.to_owned())), ("reason", Value::Text(reason))]);
        Self { kind, ..self }
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::new(message).at(&self.location)
    }
}
