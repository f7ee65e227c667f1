//! Chooses the attribute that holds each layer and constant: one identifier, or a path through
//! nested modules that follows the model's own hierarchy of names.

use std::collections::{HashMap, HashSet};

use crate::source::{Language, Names, Source};

/// A name with more parts than this stays flat.
const MAX_DEPTH: usize = 16;

/// The words that Python allows after no dot, and the attributes of a module that look like built-ins.
const UNUSABLE: &str = "
    False None T_destination True and as assert async await break class continue def del elif else
    except finally float for from global if import in is lambda nonlocal not or pass raise
    requires_grad_ return try type while with yield";

/// Where something is kept in the model's object.
#[derive(Clone, Default)]
pub(super) struct Member {
    /// Its key in the weights file: `layer1.0.conv1`.
    pub key: String,
    /// What follows `self` to reach it: `.layer1[0].conv1`.
    pub path: String,
}

/// The attributes of the model's object, and of the containers in it.
pub(super) struct Members {
    /// The expression for a new container, if members are nested.
    container: Option<&'static str>,
    reserved: HashSet<String>,
    /// Makes up the identifiers for names that cannot stay as they are.
    names: Names,
    /// The container for each of the model's own paths.
    containers: HashMap<Vec<String>, Member>,
    /// The keys that are in use.
    taken: HashSet<String>,
}

impl Members {
    pub fn new(container: Option<&'static str>, reserved: &[&str]) -> Self {
        let words = UNUSABLE.split_whitespace().chain(reserved.iter().copied());
        Self {
            container,
            reserved: words.map(String::from).collect(),
            names: Names::new(Language::Python, reserved),
            containers: HashMap::new(),
            taken: HashSet::new(),
        }
    }

    /// A new member for the layer with this name. The containers that it needs are declared.
    pub fn layer(&mut self, name: &str, declarations: &mut Source) -> Member {
        self.add(name, parts(name), declarations)
    }

    /// The same for a constant. A number at the end of its name is only an exporter's counter.
    pub fn constant(&mut self, name: &str, declarations: &mut Source) -> Member {
        let mut parts = parts(name);
        if let [.., stem, counter] = parts[..]
            && is_index(counter)
        {
            let joined = format!("{stem}_{counter}");
            parts.truncate(parts.len() - 2);
            return self.add(name, [&parts[..], &[&*joined]].concat(), declarations);
        }
        self.add(name, parts, declarations)
    }

    fn add(&mut self, name: &str, parts: Vec<&str>, declarations: &mut Source) -> Member {
        let Some(container) = self.container else {
            let key = self.names.unique(name);
            return Member { path: format!(".{key}"), key };
        };
        let Some((last, scopes)) = parts.split_last().filter(|_| parts.len() <= MAX_DEPTH) else {
            return self.child(&Member::default(), name);
        };
        let (mut parent, mut own_path) = (Member::default(), Vec::new());
        for &scope in scopes {
            own_path.push(scope.to_string());
            if !self.containers.contains_key(&own_path) {
                let member = self.child(&parent, scope);
                declarations.line(format_args!("self{} = {container}", member.path));
                self.containers.insert(own_path.clone(), member);
            }
            parent = self.containers[&own_path].clone();
        }
        self.child(&parent, last)
    }

    /// A new member of `parent`, under `part` itself if that is legal and free.
    fn child(&mut self, parent: &Member, part: &str) -> Member {
        let is_root = parent.key.is_empty();
        let is_identifier = part.starts_with(|c: char| c.is_ascii_alphabetic())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && !self.reserved.contains(part);
        let mut name = match is_identifier || (is_index(part) && !is_root) {
            true => part.to_string(),
            false => self.names.unique(part),
        };
        loop {
            let key = if is_root { name.clone() } else { format!("{}.{name}", parent.key) };
            if self.taken.insert(key.clone()) {
                let step = if is_index(&name) { format!("[{name}]") } else { format!(".{name}") };
                return Member { key, path: parent.path.clone() + &step };
            }
            name = self.names.unique(part);
        }
    }
}

/// Whether a part is a number as Python writes it.
fn is_index(part: &str) -> bool {
    part.parse::<u32>().is_ok_and(|number| number.to_string() == part)
}

/// The parts of a parameter's name, `layer1.0.conv1`, or of a node's scope. In a scope such as
/// `/layer1/layer1.0/conv1`, PyTorch's exporter repeats a list's name before each of its indices.
fn parts(name: &str) -> Vec<&str> {
    let (mut parts, mut previous) = (Vec::new(), "");
    for scope in name.split('/').filter(|scope| !scope.is_empty()) {
        let own = scope.strip_prefix(previous).and_then(|rest| rest.strip_prefix('.'));
        parts.extend(own.unwrap_or(scope).split('.').filter(|part| !part.is_empty()));
        previous = scope;
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(layers: &[&str]) -> Vec<String> {
        let (mut members, mut source) =
            (Members::new(Some("Block()"), &["train"]), Source::new(Language::Python));
        layers.iter().map(|name| members.layer(name, &mut source).path).collect()
    }

    #[test]
    fn scopes_and_parameters_give_the_same_hierarchy() {
        assert_eq!(
            paths(&[
                "/layer1/layer1.0/conv1",
                "layer1.0.conv2",
                "/f/f.1/f.1.0",
                "a.self.LayerNorm"
            ]),
            [".layer1[0].conv1", ".layer1[0].conv2", ".f[1][0]", ".a.self.LayerNorm"]
        );
    }

    #[test]
    fn names_that_clash_or_are_code_are_replaced() {
        assert_eq!(
            paths(&[
                "a",
                "a.b",
                "a.b",
                "0",
                "x.train",
                "x.class",
                "x.007",
                "x.()",
                "x._modules",
                ""
            ]),
            [
                ".a",
                ".a_1.b",
                ".a_1.b_1",
                ".v0",
                ".x.train_1",
                ".x.class_1",
                ".x.v007",
                ".x.v",
                ".x.modules",
                ".v_1"
            ]
        );
    }
}
