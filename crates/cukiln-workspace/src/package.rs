//! What one BUILD file declares.

use std::rc::Rc;

use indexmap::IndexMap;

use crate::{Label, PackageId, Problem, RuleKind, Target, Value};

#[derive(Debug, Default)]
pub struct Package {
    pub id: PackageId,
    /// Its BUILD file, as messages name it.
    pub file: String,
    /// Their attributes may still hold `select`s.
    pub rules: IndexMap<String, Rc<Target>>,
    pub exported_files: IndexMap<String, Vec<Label>>,
    pub default_visibility: Vec<Label>,
    pub default_testonly: bool,
    pub features: Vec<String>,
}

impl Package {
    pub fn declare(
        &mut self,
        kind: RuleKind,
        arguments: Vec<(String, Value)>,
        location: String,
    ) -> Result<(), Problem> {
        let mut attributes = Vec::with_capacity(arguments.len());
        for (name, value) in arguments.into_iter().filter(|(_, value)| *value != Value::None) {
            let (name, kind_of_value) = kind.attribute(&name)?;
            let value = kind_of_value.convert(value, &self.id);
            let in_attribute = |problem: Problem| Problem { message: format!("in `{name}`: {problem}"), ..problem };
            attributes.push((name, value.map_err(in_attribute)?));
        }
        let name = attributes.iter().find(|(name, _)| *name == "name").and_then(|(_, value)| value.as_text());
        let name = name.ok_or_else(|| Problem::new(format!("`{}` needs a `name`", kind.name())))?;
        let label = Label::parse(&format!(":{name}"), &self.id)?;
        if let Some(earlier) = self.rules.get(name) {
            return Err(Problem::new(format!("`{label}` is already declared at {}", earlier.location)));
        }
        self.rules.insert(label.name.clone(), Rc::new(Target { label, kind, location, attributes }));
        Ok(())
    }
}
