//! Index registries, such as the Bazel Central Registry.

use std::path::PathBuf;

use anyhow::{Context, Result};
use cukiln_fetch::{Origin, Patch, Recipe, local_path};
use indexmap::IndexMap;
use serde::Deserialize;

use super::declaration::{remote_file, revision};
use super::module_file::{FILE, ModuleFile};
use crate::{Problem, RepositoryStore};

pub const CENTRAL: &str = "https://bcr.bazel.build";

/// One version of one module.
pub struct Entry {
    registry: String,
    /// The URL of its directory.
    url: String,
    shown: String,
    module_text: String,
}

pub enum Source {
    Directory(PathBuf),
    Fetched(Recipe),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SourceFile {
    #[serde(rename = "type")]
    kind: Option<String>,
    url: String,
    mirror_urls: Vec<String>,
    integrity: String,
    strip_prefix: String,
    overlay: IndexMap<String, String>,
    patches: IndexMap<String, String>,
    patch_strip: i64,
    remote: String,
    commit: Option<String>,
    tag: Option<String>,
    init_submodules: bool,
    path: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    mirrors: Vec<String>,
    module_base_path: PathBuf,
}

/// The entry of the first registry that has it.
pub fn find(store: &RepositoryStore, registries: &[String], name: &str, version: &str) -> Result<Entry> {
    if version.is_empty() {
        return Err(Problem::new(format!("the module `{name}` has no version and no override")).into());
    }
    let directory = |registry: &String| format!("{}/modules/{name}/{version}", registry.trim_end_matches('/'));
    let urls: Vec<_> = registries.iter().map(|registry| format!("{}/{FILE}", directory(registry))).collect();
    let missing = || Problem::new(format!("no registry has version {version} of the module `{name}`"));
    let (index, module_text) = store.lasting_text(&urls)?.ok_or_else(missing)?;
    let registry = registries[index].trim_end_matches('/').to_owned();
    Ok(Entry { url: directory(&registry), registry, shown: format!("{name}@{version}"), module_text })
}

impl Entry {
    pub fn module_file(&self) -> Result<ModuleFile> {
        ModuleFile::parse(&format!("{}/{FILE}", self.shown), self.module_text.clone())
    }

    pub fn source(&self, store: &RepositoryStore) -> Result<Source> {
        let read = |url: String| Ok::<_, anyhow::Error>(store.lasting_text(&[url])?.map(|(_, text)| text));
        let text = read(format!("{}/source.json", self.url))?.context("the registry has no `source.json` for it")?;
        let source: SourceFile = serde_json::from_str(&text).context("cannot read its `source.json`")?;
        // A server may lack this file, and asking again in each build would need the network.
        let settings = match local_path(&self.registry) {
            Some(_) => read(format!("{}/bazel_registry.json", self.registry))?,
            None => None,
        };
        let settings: Settings = settings.map_or(Ok(Settings::default()), |text| serde_json::from_str(&text))?;
        let origin = match source.kind.as_deref().unwrap_or("archive") {
            "archive" => {
                let address = source.url.split_once("://").map_or("", |(_, address)| address);
                let mirrored = settings.mirrors.iter().map(|it| format!("{}/{address}", it.trim_end_matches('/')));
                let urls = mirrored.chain([source.url.clone()]).chain(source.mirror_urls).collect();
                Origin::Archive(remote_file(urls, Some(&source.integrity))?)
            }
            "git_repository" => Origin::Git {
                remote: source.remote,
                revision: revision(source.commit.as_deref(), source.tag.as_deref(), None),
                with_submodules: source.init_submodules,
            },
            "local_path" => {
                let registry = local_path(&self.registry).context("only a `file://` registry can name a local path")?;
                return Ok(Source::Directory(registry.join(settings.module_base_path).join(source.path)));
            }
            other => return Err(Problem::new(format!("its `source.json` has the unknown type `{other}`")).into()),
        };
        let file =
            |folder, name, checksum: &str| remote_file(vec![format!("{}/{folder}/{name}", self.url)], Some(checksum));
        let mut recipe = Recipe { strip_prefix: source.strip_prefix, ..Recipe::new(origin) };
        for (name, checksum) in &source.overlay {
            recipe.overlay.push((name.clone(), file("overlay", name, checksum)?));
        }
        for (name, checksum) in &source.patches {
            recipe.patches.push(Patch::Remote { file: file("patches", name, checksum)?, strip: source.patch_strip });
        }
        Ok(Source::Fetched(recipe))
    }
}
