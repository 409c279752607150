//! Reads YAML and JSON files as people and their tools save them.

mod parse;
mod slips;

use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use self::parse::MAX_OBJECTS;
pub(crate) use self::parse::{Allowance, ParseError};

/// For all the files of one command. Well above a `kubectl get -o yaml` of thousands of objects.
const MAX_BYTES: usize = 64 << 20;
const MAX_NODES: usize = 5_000_000;
const MAX_DEPTH: usize = 100;

/// One object, and where it came from.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    /// The file's name, for messages.
    pub file: String,
    /// Always a JSON object.
    pub object: Value,
}

/// Reads every object from files, folders (their `.yaml`, `.yml` and `.json` files) and `-`, the standard input.
pub fn read(paths: &[PathBuf]) -> Result<Vec<Document>> {
    let (mut reader, mut documents) = (Reader::new(), Vec::new());
    for path in paths {
        for path in files_in(path).with_context(|| format!("cannot read {}", path.display()))? {
            let file = name_of(&path);
            let bytes = read_bytes(&path).with_context(|| format!("cannot read {file}"))?;
            let objects = reader.objects(&bytes).with_context(|| file.clone())?;
            documents.extend(objects.into_iter().map(|object| Document { file: file.clone(), object }));
        }
    }
    Ok(documents)
}

/// What [`Document::file`] and messages call a path.
fn name_of(path: &Path) -> String {
    if path == Path::new("-") { "standard input".to_owned() } else { path.display().to_string() }
}

/// A warning for each of `paths` that none of `documents` came from.
pub fn without_objects(paths: &[PathBuf], documents: &[Document]) -> impl Iterator<Item = String> {
    let sources: HashSet<_> = documents.iter().map(|document| Path::new(&document.file)).collect();
    let fruitful: HashSet<_> = sources.iter().flat_map(|file| [Some(*file), file.parent()]).flatten().collect();
    let barren = paths.iter().map(|path| name_of(path)).filter(move |name| !fruitful.contains(Path::new(name)));
    barren.map(|name| format!("{name} holds no object"))
}

fn files_in(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let is_manifest = |file: &PathBuf| {
        let extension = file.extension().unwrap_or_default();
        file.is_file() && ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known))
    };
    let mut files = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(is_manifest);
    files.sort();
    ensure!(!files.is_empty(), "the folder has no .yaml, .yml or .json file");
    Ok(files)
}

/// The content of a file, a pipe or `-`, the standard input. One that does not end is refused.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_BYTES, "it is larger than {} MiB; split it", MAX_BYTES >> 20);
    Ok(bytes)
}

/// The objects in one file. Lists are unpacked and empty documents skipped.
pub fn objects(bytes: &[u8]) -> Result<Vec<Value>> {
    Reader::new().objects(bytes)
}

/// Reads files that share the limits.
struct Reader {
    allowance: Allowance,
    objects_read: usize,
}

impl Reader {
    fn new() -> Self {
        Self { allowance: Allowance::new(MAX_BYTES, MAX_NODES, MAX_DEPTH), objects_read: 0 }
    }

    fn objects(&mut self, bytes: &[u8]) -> Result<Vec<Value>> {
        let documents = self.allowance.documents(bytes).map_err(with_cure)?;
        let mut objects = Vec::new();
        for (index, document) in documents.into_iter().enumerate() {
            self.unpack(document, &mut objects).with_context(|| format!("document {}", index + 1))?;
        }
        Ok(objects)
    }

    fn unpack(&mut self, document: Value, objects: &mut Vec<Value>) -> Result<()> {
        match document {
            Value::Null => {}
            Value::Array(items) => items.into_iter().try_for_each(|item| self.unpack(item, objects))?,
            Value::Object(mut fields) => {
                let item_kind = fields.get("kind").and_then(Value::as_str).and_then(|kind| kind.strip_suffix("List"));
                let Some(item_kind) = item_kind.map(str::to_owned).filter(|_| fields.contains_key("items")) else {
                    self.objects_read += 1;
                    ensure!(self.objects_read <= MAX_OBJECTS, with_cure(ParseError::TooManyObjects));
                    objects.push(Value::Object(fields));
                    return Ok(());
                };
                let mut items = fields.remove("items").unwrap_or_default();
                // A typed list, as the API returns it, gives the kind of its items only once.
                if let (false, Some(Value::String(version)), Some(items)) =
                    (item_kind.is_empty(), fields.get("apiVersion"), items.as_array_mut())
                {
                    ensure!(items.len() <= MAX_OBJECTS, with_cure(ParseError::TooManyObjects));
                    for item in items.iter_mut().filter_map(Value::as_object_mut) {
                        self.allowance.spend(version.len() + item_kind.len(), 4).map_err(with_cure)?;
                        item.entry("apiVersion").or_insert_with(|| version.as_str().into());
                        item.entry("kind").or_insert_with(|| item_kind.as_str().into());
                    }
                }
                self.unpack(items, objects)?;
            }
            _ => bail!("expected an object with fields, but found a single value"),
        }
        Ok(())
    }
}

fn with_cure(error: ParseError) -> anyhow::Error {
    match error {
        ParseError::TooLong(_) | ParseError::TooManyNodes(_) | ParseError::TooManyObjects => {
            anyhow::anyhow!("the input is {error}; pass fewer objects at a time")
        }
        other => other.into(),
    }
}

/// Renders objects as YAML documents, separated by `---`.
pub fn to_yaml<T: serde::Serialize>(objects: &[T]) -> Result<String> {
    let documents = objects.iter().map(serde_saphyr::to_string).collect::<Result<Vec<_>, _>>()?;
    Ok(documents.join("---\n"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_way_of_saving_gives_the_same_objects() {
        let expected = [json!({"kind": "A", "mode": 420}), json!({"kind": "B"})];
        let plain = "kind: A\nmode: 0644\n---\nkind: B\n";
        let utf16 = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let forms: [Vec<u8>; 7] = [
            plain.into(),
            format!("\u{feff}{}", plain.replace('\n', "\r\n")).into(),
            format!("---\n# nothing\n---\n{plain}---\n").into(),
            utf16,
            r#"{"kind": "A", "mode": 420} {"kind": "B"}"#.into(),
            r#"[{"kind": "A", "mode": 420}, {"kind": "B"}]"#.into(),
            "kind: List\nitems:\n- {kind: A, mode: 420}\n- kind: B\n".into(),
        ];
        for form in forms {
            assert_eq!(objects(&form).unwrap(), expected, "{}", String::from_utf8_lossy(&form));
        }
    }

    #[test]
    fn items_of_a_typed_list_get_its_kind() {
        let list = br#"{"apiVersion": "v1", "kind": "PodList", "items": [{}]}"#;
        assert_eq!(objects(list).unwrap(), [json!({"apiVersion": "v1", "kind": "Pod"})]);
    }

    #[test]
    fn errors_say_where() {
        let error = |bytes: &[u8]| format!("{:#}", objects(bytes).unwrap_err());
        assert!(error(b"a: 1\na: 2\n").contains("line 2"));
        assert!(error(b"a: 1\n---\njust text\n").starts_with("document 2"));
        assert!(error(b"a: caf\xe9\n").contains("save it as UTF-8"));
    }

    #[test]
    fn printed_yaml_reads_back_unchanged() {
        let tricky =
            [json!({"a": ["yes", "y", "off", "0644", "1e3", "1_000", "null", "~", "", "1.10", "a: b", " x\n y\n"]})];
        assert_eq!(objects(to_yaml(&tricky).unwrap().as_bytes()).unwrap(), tricky);
    }
}
