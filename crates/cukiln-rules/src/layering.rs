//! Checks that each file includes only headers that its target, or a dependency that it can see, declares.

use std::path::Path;

use cukiln_nvcc::IncludeGraph;
use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Graph, NodeId, OutputTree, Problem};

pub fn check(graph: &Graph, target: NodeId, source: &Path, includes: &IncludeGraph) -> Result<(), Problem> {
    if includes.files.len() <= 1 || graph.nodes[target].skips_header_check {
        return Ok(());
    }
    let mut check = Check { graph, below: [target].into(), expanded: 0, visible: FxHashMap::default() };
    let mut allowed = FxHashSet::from_iter([source]);
    let mut doubtful = Vec::new();
    for include in
        includes.includes.iter().filter(|it| !OutputTree::is_external(&it.from) && !OutputTree::is_external(&it.to))
    {
        // The source is this target's, whoever else lists it too.
        let owners = if include.from == source { vec![target] } else { check.owners(&include.from) };
        if owners.iter().any(|&owner| check.may_include(owner, &include.to)) {
            allowed.insert(&include.to);
        } else if let Some(&owner) = owners.first() {
            let problem =
                check.problem(owner, &format!("`{}:{}` in ", include.from.display(), include.line), &include.to);
            if include.certain {
                return Err(problem);
            }
            doubtful.push((&include.to, problem));
        }
    }
    // An include under an `#if` counts if nothing else explains why its header was read.
    if let Some((_, problem)) = doubtful.into_iter().find(|(header, _)| !allowed.contains(header.as_path())) {
        return Err(problem);
    }
    match includes.files.iter().find(|file| !OutputTree::is_external(file) && check.owners(file).is_empty()) {
        Some(file) => Err(check.problem(target, "", file)),
        None => Ok(()),
    }
}

struct Check<'g> {
    graph: &'g Graph,
    /// The targets below the compile's, found nearest first and only as far as needed, and how many have been followed.
    below: IndexSet<NodeId>,
    expanded: usize,
    visible: FxHashMap<NodeId, IndexSet<NodeId>>,
}

impl<'g> Check<'g> {
    fn declarations(&self, file: &Path) -> &'g [(NodeId, bool)] {
        self.graph.declared.get(file).map_or(&[], Vec::as_slice)
    }

    fn owners(&mut self, file: &Path) -> Vec<NodeId> {
        self.declarations(file).iter().map(|&(owner, _)| owner).filter(|&owner| self.is_below(owner)).collect()
    }

    fn is_below(&mut self, id: NodeId) -> bool {
        while !self.below.contains(&id) {
            let Some(&next) = self.below.get_index(self.expanded) else { return false };
            self.below.extend(self.graph.nodes[next].compile_deps());
            self.expanded += 1;
        }
        true
    }

    fn may_include(&mut self, user: NodeId, header: &Path) -> bool {
        let (graph, declarations) = (self.graph, self.declarations(header));
        let exported_by =
            |wanted: &dyn Fn(NodeId) -> bool| declarations.iter().any(|&(owner, public)| public && wanted(owner));
        declarations.iter().any(|&(owner, _)| owner == user)
            || exported_by(&|owner| graph.nodes[user].compile_deps().any(|dep| dep == owner))
            || {
                let visible = self.visible.entry(user).or_insert_with(|| graph.visible_from(&graph.nodes[user]));
                exported_by(&|owner| visible.contains(&owner))
            }
    }

    fn problem(&self, user: NodeId, place: &str, header: &Path) -> Problem {
        let nodes = &self.graph.nodes;
        let label = &nodes[user].label;
        let start = format!("{place}`{label}` includes `{}`", header.display());
        let reachable = self.graph.reach([user].into_iter(), |node| node.compile_deps());
        let declarations = self.declarations(header);
        let problem = match declarations.iter().find(|(owner, _)| reachable.contains(owner)) {
            Some(&(owner, false)) => Problem::new(format!("{start}, which is private to `{}`", nodes[owner].label))
                .hint(format!("move it from `srcs` to `hdrs` at {}", nodes[owner].location)),
            Some(&(owner, true)) => {
                let leads_there =
                    |dep: &&NodeId| self.graph.reach([**dep].into_iter(), |it| it.compile_deps()).contains(&owner);
                let visible = self.graph.visible_from(&nodes[user]);
                let hiding =
                    visible.iter().find_map(|&id| Some((id, *nodes[id].implementation_deps.iter().find(leads_there)?)));
                let (from, to) = hiding.map_or((label, label), |(from, to)| (&nodes[from].label, &nodes[to].label));
                let owner = &nodes[owner].label;
                Problem::new(format!(
                    "{start} of `{owner}`, which the `implementation_deps` edge from `{from}` to `{to}` hides"
                ))
                .hint(format!("add `{owner}` to the `deps` of `{label}`, or move `{to}` to the `deps` of `{from}`"))
            }
            None => Problem::new(format!("{start}, which none of its dependencies declares")).hint(match declarations
                .first()
            {
                Some(&(owner, _)) => format!("add `{}` to the `deps` of `{label}`", nodes[owner].label),
                None => format!("add it to the `hdrs` or `srcs` of `{label}`, or depend on a library that has it"),
            }),
        };
        problem.at(&nodes[user].location)
    }
}
