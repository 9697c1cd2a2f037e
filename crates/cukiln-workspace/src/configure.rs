//! Resolves `select`s against the flags of one build.

use std::rc::Rc;

use anyhow::Result;

use crate::options::parse_bool;
use crate::{Entity, Label, Problem, RuleKind, Value, Workspace, builtin};

/// Aliases of conditions go no deeper than this unless they lead in a circle.
const MAX_ALIAS_DEPTH: usize = 32;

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
        let pairs = if let Value::Dict(pairs) = self.get(name) { &pairs[..] } else { &[] };
        pairs.iter().filter_map(|(key, value)| Some((key, value.as_text()?)))
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::new(message).at(&self.location)
    }
}

/// The requirements of a condition that holds. One whose set contains another's is the more specific.
type Requirements = Vec<String>;

impl Workspace {
    pub(crate) fn configure(&self, rule: &Rc<Target>, depth: usize) -> Result<Rc<Target>> {
        if !rule.attributes.iter().any(|(_, value)| matches!(value, Value::Sum(_))) {
            return Ok(rule.clone());
        }
        let mut target = Target::clone(rule);
        for (name, value) in &mut target.attributes {
            *value = self.resolve(value, depth).map_err(|error| match error.downcast::<Problem>() {
                Ok(problem) if problem.location.is_none() => {
                    Problem { message: format!("in `{name}` of `{}`: {problem}", rule.label), ..problem }
                        .at(&rule.location)
                        .into()
                }
                other => other.map_or_else(|error| error, anyhow::Error::from),
            })?;
        }
        Ok(Rc::new(target))
    }

    fn resolve(&self, value: &Value, depth: usize) -> Result<Value> {
        match value {
            Value::Sum(terms) => {
                terms.iter().try_fold(Value::None, |sum, term| match (sum, self.resolve(term, depth)?) {
                    (Value::None, only) | (only, Value::None) => Ok(only),
                    (Value::List(left), Value::List(right)) => Ok(Value::List([left, right].concat())),
                    (Value::Text(left), Value::Text(right)) => Ok(Value::Text(left + &right)),
                    _ => Err(Problem::new("only lists and strings can be added to a `select`").into()),
                })
            }
            Value::Select { branches, no_match_error } => {
                self.resolve(self.choose(branches, no_match_error, depth)?, depth)
            }
            plain => Ok(plain.clone()),
        }
    }

    fn choose<'b>(&self, branches: &'b [(Value, Value)], no_match_error: &str, depth: usize) -> Result<&'b Value> {
        let mut default = None;
        let mut matches = Vec::new();
        for (condition, value) in branches.iter().filter_map(|(key, value)| Some((key.as_label()?, value))) {
            if condition.package.path == "conditions" && condition.name == "default" {
                default = Some(value);
            } else if let Some(requirements) = self.condition(condition, depth)? {
                matches.push((condition, requirements, value));
            }
        }
        let best = matches.iter().find(|(_, own, value)| {
            matches.iter().all(|(_, other, rival)| {
                rival == value || (other.len() < own.len() && other.iter().all(|it| own.contains(it)))
            })
        });
        match (best, &matches[..]) {
            (Some((_, _, value)), _) => Ok(value),
            (None, [first, second, ..]) => {
                Err(Problem::new(format!("both `{}` and `{}` hold, and neither is more specific", first.0, second.0))
                    .into())
            }
            _ => default.ok_or_else(|| match no_match_error {
                "" => Problem::new("no condition of the `select` holds")
                    .hint("add a `//conditions:default` branch")
                    .into(),
                message => Problem::new(message).into(),
            }),
        }
    }

    /// Whether a `config_setting` or a constraint holds in this build.
    pub fn holds(&self, condition: &Label) -> Result<bool> {
        Ok(self.condition(condition, 0)?.is_some())
    }

    fn condition(&self, label: &Label, depth: usize) -> Result<Option<Requirements>> {
        let not_a_condition = || Problem::new(format!("`{label}` is not a `config_setting` or a constraint"));
        let Entity::Rule(rule) = self.unconfigured(label)? else { return Err(not_a_condition().into()) };
        let mut required = Vec::new();
        match rule.kind {
            RuleKind::Alias if depth < MAX_ALIAS_DEPTH => {
                let alias = self.configure(&rule, depth + 1)?;
                return self.condition(alias.labels("actual").next().ok_or_else(not_a_condition)?, depth + 1);
            }
            RuleKind::ConstraintValue => {
                let holds =
                    label.package.repository == "platforms" && builtin::host_has(&label.package.path, &label.name);
                required.push((label.to_string(), holds));
            }
            RuleKind::ConfigSetting if depth < MAX_ALIAS_DEPTH => {
                let texts = |name| rule.pairs(name).filter_map(|(key, value)| Some((key.as_text()?, value)));
                for (option, value) in texts("values") {
                    required.push((format!("{option}={value}"), self.configuration.has(option, value)));
                }
                for define in texts("define_values").map(|(name, value)| format!("{name}={value}")) {
                    required.push((format!("define={define}"), self.configuration.has("define", &define)));
                }
                for (flag, value) in rule.pairs("flag_values").filter_map(|(key, value)| Some((key.as_label()?, value)))
                {
                    let is_wanted =
                        |it: &String| it == value || parse_bool(it).is_some_and(|it| Some(it) == parse_bool(value));
                    required.push((format!("{flag}={value}"), self.flag(flag)?.iter().any(is_wanted)));
                }
                for constraint in rule.labels("constraint_values") {
                    required.push((constraint.to_string(), self.condition(constraint, depth + 1)?.is_some()));
                }
            }
            _ => return Err(not_a_condition().into()),
        }
        Ok(required.into_iter().map(|(requirement, holds)| holds.then_some(requirement)).collect())
    }

    /// The value of a build flag in this build: one string, or any number for a repeatable flag.
    pub fn flag(&self, label: &Label) -> Result<Vec<String>> {
        let rule = match self.unconfigured(label)? {
            Entity::Rule(rule) if rule.kind.name().ends_with("_flag") => rule,
            _ => return Err(Problem::new(format!("`{label}` is not a build flag")).into()),
        };
        let mut given =
            self.configuration.flags.iter().filter(|(flag, _)| flag == label).map(|(_, value)| value.clone());
        let value = match (rule.kind, rule.get("build_setting_default")) {
            (RuleKind::RepeatableFlag, _) => return Ok(given.collect()),
            (_, Value::Bool(default)) => given.next_back().unwrap_or(default.to_string()),
            (_, default) => given.next_back().unwrap_or(default.as_text().unwrap_or_default().to_owned()),
        };
        let allowed: Vec<_> =
            if rule.kind == RuleKind::BoolFlag { vec!["true", "false"] } else { rule.texts("values").collect() };
        let value =
            parse_bool(&value).filter(|_| rule.kind == RuleKind::BoolFlag).map_or(value, |truth| truth.to_string());
        if !allowed.is_empty() && !allowed.contains(&value.as_str()) {
            return Err(Problem::new(format!("`--{label}` cannot be `{value}`"))
                .hint(format!("it takes {}", allowed.join(" or ")))
                .into());
        }
        Ok(vec![value])
    }
}
