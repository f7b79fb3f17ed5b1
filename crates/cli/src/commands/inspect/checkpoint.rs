//! Finds the files that a folder, or the index of a sharded checkpoint, stands for.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{self, Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use polyblas_snapshot::{ErrorKind, Snapshot};
use serde::Deserialize;
use serde_json::error::Category;

use super::shown;
use crate::failure::{Failure, Status};

const EXTENSION: &str = ".safetensors";

/// A name that counts more shards than this is not believed.
const MAX_NUMBERED_SHARDS: u32 = 10_000;

/// A file to show.
pub struct Part {
    pub path: PathBuf,
    /// Whether a checkpoint is incomplete without it.
    pub is_shard: bool,
    /// The tensors that an index places in it.
    pub promised: BTreeSet<String>,
}

/// Each file once, in the order in which it was first named.
#[derive(Default)]
pub struct Parts {
    pub list: Vec<Part>,
    positions: HashMap<PathBuf, usize>,
    /// The folders and indexes that could not be read.
    pub failures: Vec<Failure>,
}

impl Parts {
    pub fn find(paths: &[PathBuf]) -> Self {
        let mut parts = Self::default();
        for path in paths {
            if path.is_dir() {
                parts.add_folder(path);
            } else if is_json(path) {
                parts.add_index(path);
            } else {
                parts.add(path.clone());
            }
        }
        parts
    }

    fn add(&mut self, path: PathBuf) -> &mut Part {
        let position = self.positions.entry(identity(&path)).or_insert_with(|| {
            self.list.push(Part { path, is_shard: false, promised: BTreeSet::new() });
            self.list.len() - 1
        });
        &mut self.list[*position]
    }

    fn add_index(&mut self, path: &Path) {
        let shards = match read_index(path) {
            Ok(shards) => shards,
            Err(failure) => return self.failures.push(failure.at(shown(path))),
        };
        for (file, tensors) in shards {
            let part = self.add(path.with_file_name(file));
            part.is_shard = true;
            part.promised.extend(tensors);
        }
    }

    fn add_folder(&mut self, folder: &Path) {
        let names = match visible_names(folder) {
            Ok(names) => names,
            Err(error) => {
                let message = format!("{}: cannot read the folder: {error}", shown(folder));
                return self.failures.push(Failure::input(message));
            }
        };
        let named = |is_wanted: fn(&str) -> bool| -> Vec<&PathBuf> {
            names.iter().filter(|name| is_wanted(&name.to_string_lossy())).collect()
        };
        let indexes = named(|name| name.contains(".safetensors.index.") && name.ends_with(".json"));
        let files = named(|name| name.ends_with(EXTENSION));
        if indexes.is_empty() && files.is_empty() {
            let message =
                format!("{}: no {EXTENSION} file lies in this folder itself", shown(folder));
            return self.failures.push(Failure::input(message));
        }
        for index in indexes {
            self.add_index(&folder.join(index));
        }
        // An index knows better than the names.
        let is_unlisted = |name: &&PathBuf| {
            let position = self.positions.get(&identity(&folder.join(name)));
            position.is_none_or(|&position| !self.list[position].is_shard)
        };
        let unlisted: Vec<&PathBuf> = files.into_iter().filter(is_unlisted).collect();
        let mut firsts = BTreeMap::new();
        for (series, number) in unlisted.iter().filter_map(|name| Series::of(name.to_str()?)) {
            let first = firsts.entry(series).or_insert(1);
            *first = number.min(*first);
        }
        for name in firsts.iter().flat_map(|(series, &first)| series.names(first)) {
            self.add(folder.join(name)).is_shard = true;
        }
        for name in unlisted {
            self.add(folder.join(name));
        }
    }
}

/// Links are not followed: a model hub's cache links equal shards to one file.
fn identity(path: &Path) -> PathBuf {
    path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

/// The names in a folder, in order. Hidden ones are left out, such as the `._` twins that macOS makes.
fn visible_names(folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let names = fs::read_dir(folder)?.map(|entry| Ok(PathBuf::from(entry?.file_name())));
    let is_hidden = |name: &PathBuf| name.to_string_lossy().starts_with('.');
    names.filter(|name| !name.as_ref().is_ok_and(is_hidden)).collect()
}

/// Whether it is named as JSON, and is not safetensors all the same.
fn is_json(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
        && Snapshot::open(path).is_err_and(|error| error.kind() == ErrorKind::Foreign)
}

/// The tensors that an index promises, by the shard that should hold them.
fn read_index(path: &Path) -> Result<BTreeMap<String, Vec<String>>, Failure> {
    #[derive(Deserialize)]
    #[serde(expecting = "a map with a weight_map")]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }

    // Asked first, because opening a named pipe would wait for a writer.
    if !path.is_file() {
        return Err(Failure::input("it is not a file, or is a link to none"));
    }
    let file = File::open(path).map_err(|error| Failure::input(format!("cannot open: {error}")))?;
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    let index: Index = serde_json::from_reader(BufReader::new(text)).map_err(|error| {
        let (status, fault) = match error.classify() {
            Category::Io => (Status::Input, "cannot read"),
            Category::Syntax => (Status::Input, "not valid JSON"),
            Category::Data => (Status::Input, "not the index of a sharded checkpoint"),
            Category::Eof => (Status::Wrong, "truncated"),
        };
        Failure::new(status, format!("{fault}: {error}"))
    })?;
    if index.weight_map.is_empty() {
        return Err(Failure::input("its weight_map names no tensor"));
    }
    let mut shards: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (tensor, file) in index.weight_map {
        shards.entry(file).or_default().push(tensor);
    }
    Ok(shards)
}

/// Shards that are named as `model-00001-of-00003.safetensors` is.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Series<'a> {
    /// What comes before and after the shard's own number.
    around: [&'a str; 2],
    digits: usize,
    count: u32,
}

impl<'a> Series<'a> {
    /// The series that a file belongs to, and its number there.
    fn of(name: &'a str) -> Option<(Self, u32)> {
        let is_digit = |c: char| c.is_ascii_digit();
        let (head, tail) = name.split_at(name.rfind("-of-")?);
        let before = head.trim_end_matches(is_digit);
        let number = &head[before.len()..];
        let count = tail.strip_prefix("-of-")?.split(|c| !is_digit(c)).next()?.parse().ok()?;
        // Without its leading zeros, `best-1-of-5` is as likely to be a model of its own.
        if !number.starts_with('0') || count > MAX_NUMBERED_SHARDS {
            return None;
        }
        Some((Self { around: [before, tail], digits: number.len(), count }, number.parse().ok()?))
    }

    /// Most series start at 1, and some at 0.
    fn names(&self, first: u32) -> impl Iterator<Item = String> {
        let Self { around: [before, after], digits, count } = *self;
        (first..first + count).map(move |number| format!("{before}{number:0digits$}{after}"))
    }
}
