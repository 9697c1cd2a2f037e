//! Chooses archive members, by closure over host and device symbols.

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Inclusion;
use super::members::Member;
use super::symbols::DeviceSymbols;

pub struct Selection<'a> {
    members: &'a [Member],
    device: &'a DeviceSymbols<'a>,
    /// For each host symbol, the members that define it, in link order.
    host_providers: FxHashMap<&'a str, Vec<usize>>,
}

#[derive(Clone, Default)]
struct Closure<'a> {
    chosen: FxHashSet<usize>,
    host_defined: FxHashSet<&'a str>,
    device_defined: FxHashSet<&'a str>,
    /// Chosen members whose device symbols have not been followed yet.
    fresh: Vec<usize>,
    has_unresolved_device_symbols: bool,
}

impl<'a> Selection<'a> {
    pub fn new(members: &'a [Member], device: &'a DeviceSymbols<'a>) -> Self {
        let mut host_providers: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (index, member) in members.iter().enumerate() {
            for symbol in member.symbols.iter().flat_map(|symbols| &symbols.defined) {
                host_providers.entry(symbol.as_str()).or_default().push(index);
            }
        }
        Self { members, device, host_providers }
    }

    /// The members to link, in link order. `known` are needed whatever the symbols say.
    pub fn choose(&self, roots: &'a [String], known: &[usize]) -> Result<Vec<usize>> {
        let mut closure = Closure::default();
        self.grow(
            &mut closure,
            &[&self.indices(|member| member.inclusion == Inclusion::Whole), known].concat(),
            roots,
        )?;
        // What an unreadable member needs is unknown, so it is given all that it could need.
        let is_blind = self.members.iter().any(|member| member.symbols.is_none());
        let optional = self.indices(|member| {
            let is_wanted =
                member.inclusion == Inclusion::WherePossible || (is_blind && member.inclusion == Inclusion::AsNeeded);
            is_wanted && member.relocatable.is_some()
        });
        self.device.load(&optional)?;
        // Nearly always they all resolve, which one trial shows.
        if !self.try_adding(&mut closure, &optional)? {
            optional.iter().try_for_each(|&index| self.try_adding(&mut closure, &[index]).map(drop))?;
        }
        let mut chosen: Vec<_> = closure.chosen.into_iter().collect();
        chosen.sort();
        Ok(chosen)
    }

    fn indices(&self, wanted: impl Fn(&Member) -> bool) -> Vec<usize> {
        (0..self.members.len()).filter(|&index| wanted(&self.members[index])).collect()
    }

    fn try_adding(&self, closure: &mut Closure<'a>, members: &[usize]) -> Result<bool> {
        let mut trial = Closure { has_unresolved_device_symbols: false, ..closure.clone() };
        self.grow(&mut trial, members, &[])?;
        let resolves = !trial.has_unresolved_device_symbols;
        if resolves {
            *closure = trial;
        }
        Ok(resolves)
    }

    fn grow(&self, closure: &mut Closure<'a>, members: &[usize], roots: &'a [String]) -> Result<()> {
        self.add(closure, members, roots);
        while !closure.fresh.is_empty() {
            let fresh = std::mem::take(&mut closure.fresh);
            self.device.load(&fresh)?;
            let symbols = fresh.iter().map(|&index| self.device.of(index)).collect::<Result<Vec<_>>>()?;
            closure.device_defined.extend(symbols.iter().flat_map(|it| &it.defined).map(String::as_str));
            for symbol in symbols.iter().flat_map(|it| &it.undefined) {
                if closure.device_defined.contains(symbol.as_str()) {
                    continue;
                }
                match self.device_provider(closure, symbol)? {
                    Some(index) => {
                        closure.device_defined.extend(self.device.of(index)?.defined.iter().map(String::as_str));
                        self.add(closure, &[index], &[]);
                    }
                    None => closure.has_unresolved_device_symbols |= !may_be_in_device_runtime(symbol),
                }
            }
        }
        Ok(())
    }

    /// Adds members, and all that they need on the host side.
    fn add(&self, closure: &mut Closure<'a>, members: &[usize], roots: &'a [String]) {
        let mut needed: std::collections::VecDeque<&'a String> = roots.iter().collect();
        let mut next = members.to_vec();
        while !next.is_empty() || !needed.is_empty() {
            for index in next.drain(..).filter(|&index| closure.chosen.insert(index)) {
                let member = &self.members[index];
                closure.fresh.extend(member.relocatable.as_ref().map(|_| index));
                closure.host_defined.extend(member.symbols.iter().flat_map(|it| &it.defined).map(String::as_str));
                needed.extend(member.symbols.iter().flat_map(|it| &it.undefined));
            }
            let symbol = needed.pop_front().filter(|symbol| !closure.host_defined.contains(symbol.as_str()));
            next.extend(symbol.and_then(|symbol| self.host_providers.get(symbol.as_str())?.first()));
        }
    }

    fn device_provider(&self, closure: &Closure, symbol: &String) -> Result<Option<usize>> {
        // A device function or variable nearly always has a host twin, which spares reading every other member.
        let twins = self.host_providers.get(symbol.as_str()).cloned().unwrap_or_default();
        let everyone = self.indices(|_| !may_be_in_device_runtime(symbol));
        for mut candidates in [twins, closure.fresh.clone(), everyone] {
            candidates.retain(|&index| self.members[index].relocatable.is_some());
            self.device.load(&candidates)?;
            for index in candidates {
                if self.device.of(index)?.defined.contains(symbol) {
                    return Ok(Some(index));
                }
            }
        }
        Ok(None)
    }
}

fn may_be_in_device_runtime(symbol: &str) -> bool {
    symbol.trim_start_matches('_').starts_with("cuda")
}
