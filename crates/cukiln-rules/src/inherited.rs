//! What a target gets from those below it, worked out once for each target from its direct dependencies.
//!
//! Only targets that have something to give are listed, so the cost follows the length of the command lines and not the
//! size of the graph.

use std::hash::Hash;
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use crate::graph::{Graph, Node, NodeId};

#[derive(Clone, Default)]
pub struct Offer {
    /// Those with defines, each after its dependencies, as in Bazel.
    pub definers: Arc<[NodeId]>,
    /// The same for the `defines` of CUDA rules, which pass through no C++ rule.
    pub cuda_definers: Arc<[NodeId]>,
    /// Those with include directories or generated headers, each before its dependencies.
    pub includers: Arc<[NodeId]>,
    /// The repositories whose roots are searched for quoted includes.
    pub repositories: Arc<[Arc<str>]>,
    pub uses_toolkit: bool,
}

/// The lists joined without repeats. Where that is one of them, it is shared.
fn merged<'l, T: Clone + Eq + Hash + 'l>(
    first: Option<T>,
    lists: impl Iterator<Item = &'l Arc<[T]>> + Clone,
    last: Option<T>,
) -> Arc<[T]> {
    let items = first.iter().cloned().chain(lists.clone().flat_map(|list| list.iter().cloned())).chain(last);
    let all: IndexSet<T, FxBuildHasher> = items.collect();
    match lists.into_iter().find(|list| list.iter().eq(&all)) {
        Some(same) => same.clone(),
        None => all.into_iter().collect(),
    }
}

impl Graph {
    /// What a target's own interface and the targets at the end of `edges` give a compile.
    pub(crate) fn offer(&self, id: NodeId, edges: impl Iterator<Item = NodeId>) -> Offer {
        let own = &self.nodes[id].interface;
        let below: Vec<_> = edges.map(|edge| &self.nodes[edge].offer).collect();
        let if_any = |defines: &[String]| (!defines.is_empty()).then_some(id);
        let cuda_rules = below.iter().filter(|_| own.uses_toolkit);
        let includes = !(own.includes.is_empty() && own.system_includes.is_empty() && own.header_tasks.is_empty());
        Offer {
            definers: merged(None, below.iter().map(|it| &it.definers), if_any(&own.defines)),
            cuda_definers: merged(None, cuda_rules.map(|it| &it.cuda_definers), if_any(&own.cuda_defines)),
            includers: merged(includes.then_some(id), below.iter().map(|it| &it.includers), None),
            repositories: merged(own.repository.clone(), below.iter().map(|it| &it.repositories), None),
            uses_toolkit: own.uses_toolkit || below.iter().any(|it| it.uses_toolkit),
        }
    }

    /// To be called when a target's analysis is complete.
    pub(crate) fn pass_on(&mut self, id: NodeId) {
        let node = &self.nodes[id];
        let offer = self.offer(id, node.public_deps());
        let needed = node.compile_deps().chain(node.dynamic_deps.iter().chain(&node.data).copied());
        let needed: Vec<&Node> = needed.map(|id| &self.nodes[id]).collect();
        let with_data = merged((!node.data.is_empty()).then_some(id), needed.iter().map(|it| &it.with_data), None);
        let uses_cuda = node.linking.needs_runtime
            || !node.linking.toolkit_libraries.is_empty()
            || needed.iter().any(|it| it.uses_cuda);
        let node = &mut self.nodes[id];
        (node.offer, node.with_data, node.uses_cuda) = (offer, with_data, uses_cuda);
    }
}
