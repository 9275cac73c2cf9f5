//! The candidates of a recording: a number for each, and a name of its own once it matters.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use rprofd_code::{Frame, names};
use rprofd_proto::v1::Candidate;

use crate::parser::Module;

#[derive(Clone, Eq, Hash, PartialEq)]
enum Identity {
    /// The file tells apart static functions of one name, where names are not mangled.
    Function {
        module: String,
        name: String,
        arguments: Option<String>,
        file: Option<String>,
    },
    Line {
        file: String,
        line: u32,
    },
    Selection(String),
}

struct Entry {
    identity: Identity,
    module: String,
    announced: bool,
}

#[derive(Default)]
pub struct Roster {
    numbers: HashMap<Identity, u32>,
    entries: Vec<Entry>,
    names: HashSet<String>,
}

fn file_name(path: &str) -> &str {
    Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or(path)
}

impl Roster {
    fn number(&mut self, identity: Identity, module: &str) -> u32 {
        *self.numbers.entry(identity).or_insert_with_key(|identity| {
            self.entries.push(Entry { identity: identity.clone(), module: module.to_owned(), announced: false });
            self.entries.len() as u32 - 1
        })
    }

    pub fn selection(&mut self, text: &str) -> u32 {
        self.number(Identity::Selection(text.to_owned()), "")
    }

    pub fn function(&mut self, module: &Module, frame: &Frame) -> u32 {
        let file = frame
            .file
            .as_deref()
            .filter(|_| !names::is_mangled(&frame.function))
            .map(|file| file_name(file).to_owned());
        let identity = Identity::Function {
            module: module.name().to_owned(),
            name: frame.function.clone(),
            arguments: frame.arguments.clone(),
            file,
        };
        self.number(identity, module.name())
    }

    /// `None` for a frame with no line.
    pub fn line(&mut self, module: &Module, frame: &Frame) -> Option<u32> {
        let file = frame.file.clone().filter(|_| frame.line != 0)?;
        Some(self.number(Identity::Line { file, line: frame.line }, module.name()))
    }

    /// The record for a candidate, the first time that it is asked for. It gets the shortest name still free.
    pub fn announce(&mut self, id: u32, inclusive: bool) -> Option<Candidate> {
        let entry = self.entries.get_mut(id as usize).filter(|entry| !entry.announced)?;
        entry.announced = true;
        let mut choices = match &entry.identity {
            Identity::Selection(text) => vec![text.clone()],
            Identity::Line { file, line } => vec![format!("{}:{line}", file_name(file)), format!("{file}:{line}")],
            Identity::Function { module, name, arguments, file } => {
                let short = names::readable(name) + arguments.as_deref().unwrap_or_default();
                let placed = format!("{short} ({})", file.as_ref().unwrap_or(module));
                vec![short, names::readable_in_full(name), placed]
            }
        };
        choices.push(format!("{} #{id}", choices[0]));
        let name = choices.into_iter().find(|name| self.names.insert(name.clone()))?;
        let selected = matches!(entry.identity, Identity::Selection(_));
        let (file, line) = if let Identity::Line { file, line } = &entry.identity {
            (file.clone(), *line)
        } else {
            Default::default()
        };
        Some(Candidate { id, name, module: entry.module.clone(), inclusive, selected, file, line })
    }
}
