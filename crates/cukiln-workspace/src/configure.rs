//! Resolves `select`s against the flags and the platform of one build.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::loader::cycle;
use crate::options::parse_bool;
use crate::unknown::Unsupported;
use crate::{Entity, Label, PackageId, Problem, RuleKind, Target, Value, Workspace, builtin};

/// The requirements of a condition that holds. One whose set contains another's is the more specific.
type Requirements = Rc<[String]>;

/// What has been worked out about the configuration.
#[derive(Default)]
pub struct Settings {
    /// The value that `--platforms` gives each constraint setting.
    platform: FxHashMap<Label, Label>,
    conditions: FxHashMap<Label, Option<Requirements>>,
    flags: FxHashMap<Label, Vec<String>>,
    /// The conditions that are being decided.
    deciding: Vec<Label>,
}

fn is_default(condition: &Label) -> bool {
    condition.package.path == "conditions" && condition.name == "default"
}

fn is_for_host(value: &Label) -> bool {
    builtin::host_constraints().contains(&value.to_string().replace("cpu:arm64", "cpu:aarch64"))
}

impl Workspace {
    pub(crate) fn configure(&self, rule: &Arc<Target>) -> Result<Arc<Target>> {
        if rule.kind == RuleKind::LabelFlag {
            let actual = Value::Label(Label::parse(&self.flag(&rule.label)?.concat(), &PackageId::default())?);
            let rule_name = Value::Text(rule.kind.name().to_owned());
            let attributes = [rule.attributes.clone(), vec![("actual", actual), ("rule", rule_name)]].concat();
            return Ok(Arc::new(Target { kind: RuleKind::Alias, attributes, ..Target::clone(rule) }));
        }
        if !rule.attributes.iter().any(|(_, value)| matches!(value, Value::Sum(_))) {
            return Ok(rule.clone());
        }
        let resolve =
            |(name, value): &(&'static str, Value)| match self.resolve(value).map_err(|it| it.downcast::<Problem>()) {
                Ok(value) => Ok((*name, value)),
                Err(Ok(problem)) if problem.location.is_none() => {
                    let message = format!("in `{name}` of `{}`: {problem}", rule.label);
                    Err(Problem { message, ..problem }.at(&rule.location).into())
                }
                Err(other) => Err(other.map_or_else(|error| error, anyhow::Error::from)),
            };
        let attributes = rule.attributes.iter().map(resolve).collect::<Result<_>>()?;
        Ok(Arc::new(Target { label: rule.label.clone(), kind: rule.kind, location: rule.location.clone(), attributes }))
    }

    fn resolve(&self, value: &Value) -> Result<Value> {
        match value {
            Value::Sum(terms) => terms.iter().try_fold(Value::None, |sum, term| match (sum, self.resolve(term)?) {
                (Value::None, only) | (only, Value::None) => Ok(only),
                (Value::List(left), Value::List(right)) => Ok(Value::List(left.into_iter().chain(right).collect())),
                (Value::Text(left), Value::Text(right)) => Ok(Value::Text(left + &right)),
                (Value::Dict(mut left), Value::Dict(right)) => {
                    left.retain(|(key, _)| right.iter().all(|(other, _)| other != key));
                    Ok(Value::Dict([left, right].concat()))
                }
                _ => Err(Problem::new("only lists, strings and dictionaries can be added to a `select`").into()),
            }),
            Value::Select { branches, no_match_error } => self.resolve(self.choose(branches, no_match_error)?),
            plain => Ok(plain.clone()),
        }
    }

    fn choose<'b>(&self, branches: &'b [(Value, Value)], no_match_error: &str) -> Result<&'b Value> {
        let mut default = None;
        let mut matches = Vec::new();
        for (condition, value) in branches.iter().filter_map(|(key, value)| Some((key.as_label()?, value))) {
            if is_default(condition) {
                default = Some(value);
            } else if let Some(requirements) = self.condition(condition)? {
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
        Ok(self.condition(condition)?.is_some())
    }

    fn condition(&self, label: &Label) -> Result<Option<Requirements>> {
        if let Some(known) = self.settings.borrow().conditions.get(label) {
            return Ok(known.clone());
        }
        let decided = self.deciding(label, || self.decide(label))?;
        self.settings.borrow_mut().conditions.insert(label.clone(), decided.clone());
        Ok(decided)
    }

    fn deciding<T>(&self, label: &Label, decide: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some(cycle) = cycle(&self.settings.borrow().deciding, label) {
            return Err(Problem::new(format!("these settings depend on each other: {cycle}")).into());
        }
        self.settings.borrow_mut().deciding.push(label.clone());
        let result = decide();
        self.settings.borrow_mut().deciding.pop();
        result
    }

    /// The rule that a label leads to through any aliases. `wanted` says what it should be.
    fn setting(&self, label: &Label, wanted: &str) -> Result<Arc<Target>> {
        match self.unconfigured(label)? {
            Entity::Rule(rule) if rule.kind == RuleKind::Unsupported => {
                Err(Unsupported(format!("`{label}`, which {}", rule.text("reason").unwrap_or_default())).into())
            }
            Entity::Rule(rule) if rule.kind == RuleKind::Alias => {
                let alias = self.configure(&rule)?;
                let actual = alias.labels("actual").next().ok_or_else(|| alias.problem("an `alias` needs `actual`"))?;
                self.deciding(actual, || self.setting(actual, wanted))
            }
            Entity::Rule(rule) => Ok(rule),
            _ => self.check_source(label).and(Err(Problem::new(format!("`{label}` is not {wanted}")).into())),
        }
    }

    fn decide(&self, label: &Label) -> Result<Option<Requirements>> {
        const WANTED: &str = "a `config_setting` or a constraint";
        if is_default(label) {
            return Ok(Some([].into()));
        }
        let rule = self.setting(label, WANTED)?;
        let mut required = Vec::new();
        match rule.kind {
            RuleKind::ConstraintValue => required.push((rule.label.to_string(), self.platform_has(&rule)?)),
            RuleKind::ConfigSetting => {
                let texts = |name| rule.pairs(name).filter_map(|(key, value)| Some((key.as_text()?, value)));
                for (option, value) in texts("values") {
                    required.push((format!("{option}={value}"), self.configuration.has(option, value)));
                }
                for define in texts("define_values").map(|(name, value)| format!("{name}={value}")) {
                    required.push((format!("define={define}"), self.configuration.has("define", &define)));
                }
                for (flag, value) in rule.pairs("flag_values").filter_map(|(key, value)| Some((key.as_label()?, value)))
                {
                    let wanted = match self.setting(flag, "a build flag")?.kind {
                        RuleKind::BoolFlag => parse_bool(value).map_or(value.to_owned(), |truth| truth.to_string()),
                        RuleKind::LabelFlag => self.label(value, &rule.label.package)?.to_string(),
                        _ => value.to_owned(),
                    };
                    required.push((format!("{flag}={wanted}"), self.flag(flag)?.contains(&wanted)));
                }
                for constraint in rule.labels("constraint_values") {
                    required.push((constraint.to_string(), self.holds(constraint)?));
                }
            }
            RuleKind::ConfigSettingGroup => {
                let each = |name| rule.labels(name).map(|it| self.condition(it)).collect::<Result<Vec<_>>>();
                let (any, all) = (each("match_any")?, each("match_all")?);
                let first = any.iter().find(|it| it.is_some()).or(any.first()).cloned();
                let parts: Option<Vec<_>> = first.into_iter().chain(all).collect();
                return Ok(parts
                    .map(|parts| parts.concat().into_iter().collect::<indexmap::IndexSet<_>>().into_iter().collect()));
            }
            _ => return Err(Problem::new(format!("`{label}` is not {WANTED}")).into()),
        }
        Ok(required.into_iter().map(|(requirement, holds)| holds.then_some(requirement)).collect())
    }

    fn setting_of(&self, value: &Target) -> Result<Arc<Target>> {
        let setting = value.labels("constraint_setting").next();
        self.setting(
            setting.ok_or_else(|| value.problem("this needs a `constraint_setting`"))?,
            "a `constraint_setting`",
        )
    }

    fn platform_has(&self, value: &Target) -> Result<bool> {
        if value.label.package.repository == "platforms" {
            return Ok(is_for_host(&value.label));
        }
        let setting = self.setting_of(value)?;
        let settings = self.settings.borrow();
        Ok(settings.platform.get(&setting.label).or(setting.labels("default_constraint_value").next())
            == Some(&value.label))
    }

    pub(crate) fn read_platform(&self) -> Result<()> {
        let Some(name) = &self.configuration.platform else { return Ok(()) };
        self.add_platform(&self.loader.externals.root_home(PackageId::default()).label(name)?)
    }

    fn add_platform(&self, label: &Label) -> Result<()> {
        let platform = self.setting(label, "a `platform`")?;
        if platform.kind != RuleKind::Platform || platform.texts("flags").next().is_some() {
            return Err(platform.problem(format!("`{label}` is not a `platform` that only has constraints")).into());
        }
        for parent in platform.labels("parents") {
            self.deciding(parent, || self.add_platform(parent))?;
        }
        for value in platform.labels("constraint_values") {
            let value = self.setting(value, "a `constraint_value`")?;
            if value.label.package.repository == "platforms" && !is_for_host(&value.label) {
                let problem = platform.problem(format!("the platform `{label}` has `{}`", value.label));
                return Err(problem.hint("cukiln builds for the machine that it runs on").into());
            }
            let setting = self.setting_of(&value)?.label.clone();
            self.settings.borrow_mut().platform.insert(setting, value.label.clone());
        }
        Ok(())
    }

    /// The value of a build flag in this build: one string, or any number for a list or a repeatable flag.
    pub fn flag(&self, label: &Label) -> Result<Vec<String>> {
        if let Some(known) = self.settings.borrow().flags.get(label) {
            return Ok(known.clone());
        }
        let value = self.read_flag(label)?;
        Ok(self.settings.borrow_mut().flags.entry(label.clone()).or_insert(value).clone())
    }

    fn read_flag(&self, label: &Label) -> Result<Vec<String>> {
        let rule = self.setting(label, "a build flag")?;
        let given = self.configuration.flags.iter().filter(|(flag, _)| flag == label || *flag == rule.label);
        let mut given: Vec<_> = given.map(|(_, value)| value.clone()).collect();
        let default = rule.get("build_setting_default").items().iter().filter_map(|value| match value {
            Value::Bool(truth) => Some(truth.to_string()),
            Value::Int(number) => Some(number.to_string()),
            Value::Label(label) => Some(label.to_string()),
            other => other.as_text().map(str::to_owned),
        });
        let value = match (rule.kind, given.last()) {
            (kind, _) if !kind.is_flag() => return Err(Problem::new(format!("`{label}` is not a build flag")).into()),
            (RuleKind::RepeatableFlag | RuleKind::ListFlag, None) => {
                return Ok(default.filter(|it| !it.is_empty()).collect());
            }
            (RuleKind::RepeatableFlag, Some(_)) => return Ok(given),
            (RuleKind::ListFlag, Some(list)) => return Ok(list.split(',').map(str::to_owned).collect()),
            (RuleKind::LabelFlag, Some(text)) => {
                self.loader.externals.root_home(PackageId::default()).label(text)?.to_string()
            }
            _ => given.pop().unwrap_or_else(|| default.collect()),
        };
        let refuse =
            |wanted: &str| Problem::new(format!("`--{label}` cannot be `{value}`")).hint(format!("it takes {wanted}"));
        let allowed: Vec<_> = rule.texts("values").collect();
        Ok(vec![match rule.kind {
            RuleKind::BoolFlag => parse_bool(&value).ok_or_else(|| refuse("true or false"))?.to_string(),
            RuleKind::IntFlag => value.parse::<i64>().map_err(|_| refuse("a number"))?.to_string(),
            _ if allowed.is_empty() || allowed.contains(&value.as_str()) => value,
            _ => return Err(refuse(&allowed.join(" or ")).into()),
        }])
    }
}
