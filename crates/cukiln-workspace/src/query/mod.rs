//! Questions about the graph of targets, with each `select` resolved as in a build.

mod parse;
mod picture;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};

pub use self::parse::Query;
use crate::pattern::Pattern;
use crate::{Entity, Label, Problem, RuleKind, Target, Value, Workspace};

/// A target, by its index among those that the query has met.
type Id = usize;
type Set = IndexSet<Id, FxBuildHasher>;

pub struct Answer<'w> {
    workspace: &'w Workspace,
    directory: &'w str,
    /// One that did not load has no entity.
    met: IndexMap<Label, Option<Entity>, FxBuildHasher>,
    found: Set,
    keeps_going: bool,
    /// What was passed over in order to keep going.
    pub errors: Vec<anyhow::Error>,
}

impl Workspace {
    /// Answers a query that was typed in `directory`, a path from the root.
    pub fn query<'w>(&'w self, query: &Query, directory: &'w str, keeps_going: bool) -> Result<Answer<'w>> {
        let (met, found, errors) = Default::default();
        let mut answer = Answer { workspace: self, directory, met, found, keeps_going, errors };
        answer.found = answer.evaluate(query)?;
        if !matches!(query, Query::SomePath(_)) {
            answer.found.sort_by_key(|&id| answer.met.get_index(id).map(|(label, _)| label.clone()));
        }
        Ok(answer)
    }
}

impl Answer<'_> {
    /// The answer in one of Bazel's `--output` forms.
    pub fn render(&mut self, form: &str) -> Result<String> {
        let line = |&id: &Id| match form {
            "label" => Ok(format!("{}\n", self.label(id))),
            "label_kind" => Ok(format!("{} {}\n", self.kind(id), self.label(id))),
            "package" => Ok(format!("{}\n", self.label(id).package.to_string().trim_start_matches('/'))),
            "location" => {
                let location =
                    self.rule(id).map_or_else(|| crate::loader::shown(self.label(id)), |it| it.location.clone());
                Ok(format!("{location}: {} {}\n", self.kind(id), self.label(id)))
            }
            _ => Err(Problem::new(format!("there is no output `{form}`"))
                .hint("use label, label_kind, location, package or graph")),
        };
        match form {
            "graph" => self.picture(),
            _ => Ok(self.found.iter().map(line).collect::<Result<IndexSet<_>, _>>()?.into_iter().collect()),
        }
    }

    fn label(&self, id: Id) -> &Label {
        self.met.get_index(id).expect("an id is an index").0
    }

    fn rule(&self, id: Id) -> Option<&Target> {
        if let Some(Entity::Rule(rule)) = &self.met[id] { Some(rule) } else { None }
    }

    fn kind(&self, id: Id) -> String {
        match &self.met[id] {
            Some(Entity::Rule(rule)) if rule.kind == RuleKind::PackageGroup => "package group".to_owned(),
            Some(Entity::Rule(rule)) => format!("{} rule", rule.rule_name()),
            Some(Entity::Output(_)) => "generated file".to_owned(),
            Some(Entity::File(_)) | None => "source file".to_owned(),
        }
    }

    fn survive<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if self.keeps_going => {
                self.errors.push(error);
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    fn meet(&mut self, labels: Vec<Label>, location: Option<String>) -> Result<Set> {
        let mut ids = Set::default();
        for label in labels {
            if !self.met.contains_key(&label) {
                let entity =
                    self.workspace.declared(&label).map_err(|error| location.iter().fold(error, Problem::locate));
                let entity = self.survive(entity)?;
                self.met.insert(label.clone(), entity);
            }
            ids.extend(self.met.get_full(&label).filter(|(.., entity)| entity.is_some()).map(|(id, ..)| id));
        }
        Ok(ids)
    }

    fn labels_of(&mut self, pattern: &str) -> Result<Vec<Label>> {
        let (workspace, mut labels) = (self.workspace, Vec::new());
        let (ids, with_files) = match workspace.pattern(pattern, self.directory)? {
            Pattern::Target(label) => return Ok(Vec::from_iter(self.survive(workspace.get(&label).map(|_| label))?)),
            Pattern::Packages { ids, with_files } => (ids, with_files),
        };
        for id in &ids {
            let Some(package) = self.survive(workspace.loader.package(id))? else { continue };
            let rules = package.rules.values().filter(|rule| with_files || rule.kind != RuleKind::PackageGroup);
            labels.extend(rules.map(|rule| rule.label.clone()));
            if with_files {
                labels.extend(package.outputs.keys().chain(package.exported_files.keys()).map(|name| id.label(name)));
                for rule in package.rules.values().filter_map(|rule| workspace.configure(rule).ok()) {
                    labels.extend(rule.dependencies().filter(|label| label.package == *id).cloned());
                }
            }
        }
        Ok(labels)
    }

    fn dependencies(&mut self, id: Id) -> Result<Set> {
        match &self.met[id] {
            Some(Entity::Rule(rule)) if rule.kind == RuleKind::TestSuite && rule.labels("tests").next().is_none() => {
                self.meet(self.workspace.tests_of(rule, &mut Vec::new())?.into_iter().collect(), None)
            }
            Some(Entity::Rule(rule)) => self.meet(rule.dependencies().cloned().collect(), Some(rule.location.clone())),
            Some(Entity::Output(rule)) => self.meet(vec![rule.clone()], None),
            Some(Entity::File(_)) | None => Ok(Set::default()),
        }
    }

    /// All within `depth` edges of `start`, nearest first, each with the one that first led to it.
    fn spread(
        &mut self,
        start: &Set,
        depth: usize,
        mut edges: impl FnMut(&mut Self, Id) -> Result<Set>,
    ) -> Result<IndexMap<Id, Option<Id>>> {
        let mut reached: IndexMap<_, _> = start.iter().map(|&id| (id, None)).collect();
        let mut done = 0;
        for _ in 0..depth {
            let level = std::mem::replace(&mut done, reached.len())..reached.len();
            if level.is_empty() {
                break;
            }
            for from in level.filter_map(|index| Some(*reached.get_index(index)?.0)).collect::<Vec<_>>() {
                edges(self, from)?.into_iter().for_each(|to| _ = reached.entry(to).or_insert(Some(from)));
            }
        }
        Ok(reached)
    }

    /// What depends on `targets`, among `universe` and its dependencies.
    fn dependents(&mut self, universe: &Set, mut targets: Set, depth: usize) -> Result<Set> {
        let mut users = FxHashMap::<Id, Set>::default();
        let closure = self.spread(universe, usize::MAX, |answer, id| {
            answer
                .dependencies(id)
                .inspect(|all| all.iter().for_each(|&it| _ = users.entry(it).or_default().insert(id)))
        })?;
        targets.retain(|id| closure.contains_key(id));
        Ok(self.spread(&targets, depth, |_, id| Ok(users.remove(&id).unwrap_or_default()))?.into_keys().collect())
    }

    fn keep(&mut self, query: &Query, is_wanted: impl Fn(&Self, Id) -> bool) -> Result<Set> {
        Ok(self.evaluate(query)?.into_iter().filter(|&id| is_wanted(self, id)).collect())
    }

    /// The targets that `labels` gives for each rule among the query's.
    fn map_rules(&mut self, query: &Query, labels: impl Fn(&Target) -> Result<Vec<Label>>) -> Result<Set> {
        let rules = self.evaluate(query)?;
        let labels = rules.iter().filter_map(|&id| self.rule(id)).map(labels).collect::<Result<Vec<_>>>()?;
        self.meet(labels.concat(), None)
    }

    fn both(&mut self, [left, right]: &[Query; 2]) -> Result<(Set, Set)> {
        Ok((self.evaluate(left)?, self.evaluate(right)?))
    }

    fn evaluate(&mut self, query: &Query) -> Result<Set> {
        let workspace = self.workspace;
        match query {
            Query::Patterns(patterns) => {
                let labels = patterns.iter().map(|pattern| self.labels_of(pattern)).collect::<Result<Vec<_>>>()?;
                self.meet(labels.into_iter().flatten().collect(), None)
            }
            Query::Union(pair) => self.both(pair).map(|(left, right)| &left | &right),
            Query::Except(pair) => self.both(pair).map(|(left, right)| &left - &right),
            Query::Intersect(pair) => self.both(pair).map(|(left, right)| &left & &right),
            Query::Deps(of, depth) => {
                let start = self.evaluate(of)?;
                Ok(self.spread(&start, *depth, Self::dependencies)?.into_keys().collect())
            }
            Query::Rdeps(pair, depth) => self.both(pair).and_then(|(within, of)| self.dependents(&within, of, *depth)),
            Query::AllPaths(pair) => self.both(pair).and_then(|(from, to)| self.dependents(&from, to, usize::MAX)),
            Query::SomePath(pair) => {
                let (from, to) = self.both(pair)?;
                let reached = self.spread(&from, usize::MAX, Self::dependencies)?;
                let end = reached.keys().copied().find(|id| to.contains(id));
                Ok(Vec::from_iter(std::iter::successors(end, |id| reached[id])).into_iter().rev().collect())
            }
            Query::Kind(pattern, of) => self.keep(of, |answer, id| pattern.is_match(&answer.kind(id))),
            Query::Filter(pattern, of) => self.keep(of, |answer, id| pattern.is_match(&answer.label(id).to_string())),
            Query::Attr(name, pattern, of) => self.keep(of, |answer, id| {
                answer.rule(id).and_then(|rule| written(rule.get(name))).is_some_and(|text| pattern.is_match(&text))
            }),
            Query::Labels(name, of) => self.map_rules(of, |rule| Ok(rule.labels(name).cloned().collect())),
            Query::Tests(of) => {
                self.map_rules(of, |rule| Ok(workspace.tests_of(rule, &mut Vec::new())?.into_iter().collect()))
            }
        }
    }
}

/// An attribute's value, in the form that Bazel's `attr` matches.
fn written(value: &Value) -> Option<String> {
    let joined = |items: &mut dyn Iterator<Item = Option<String>>| items.flatten().collect::<Vec<_>>().join(", ");
    Some(match value {
        Value::Bool(truth) => u8::from(*truth).to_string(),
        Value::Int(number) => number.to_string(),
        Value::Text(text) => text.clone(),
        Value::Label(label) => label.to_string(),
        Value::List(items) => format!("[{}]", joined(&mut items.iter().map(written))),
        Value::Dict(_) => {
            format!(
                "{{{}}}",
                joined(&mut value.as_pairs().map(|(key, value)| Some(format!("{}={value}", written(key)?))))
            )
        }
        Value::None | Value::Sum(_) | Value::Select { .. } => return None,
    })
}
