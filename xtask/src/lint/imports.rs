//! Finds what a file uses from other modules of its crate, in `use` trees, in paths, and in the arguments of macros.
//!
//! Comments, doc comments and inline `#[cfg(test)]` modules are ignored.

use proc_macro2::{Ident, Spacing, TokenStream, TokenTree};
use syn::{
    UseTree,
    visit::{self, Visit},
};

use super::sources::{ModulePath, SourceFile};

/// A path that a file uses, resolved from the root of its crate.
pub struct Import {
    pub target: ModulePath,
    pub line: usize,
}

pub fn find(file: &SourceFile) -> Vec<Import> {
    let mut finder = Finder { module: file.module.clone(), ..Finder::default() };
    finder.visit_file(&file.syntax);
    // After `use crate::collectors` or `use crate::collectors::*`, a path can reach further with no `crate::`.
    for (path, line) in finder.relative_paths {
        for (_, target) in finder.aliases.iter().filter(|(name, _)| *name == path[0]) {
            finder.imports.push(Import { target: [&target[..], &path[1..]].concat(), line });
        }
        for parent in &finder.globs {
            finder.imports.push(Import { target: [&parent[..], &path[..]].concat(), line });
        }
    }
    finder.imports
}

#[derive(Default)]
struct Finder {
    /// The module that is being visited.
    module: ModulePath,
    imports: Vec<Import>,
    /// The paths of several segments that begin with none of `crate`, `super` and `self`, each with its line.
    relative_paths: Vec<(Vec<String>, usize)>,
    /// The names that `use` has brought into scope, each with what it stands for.
    aliases: Vec<(String, ModulePath)>,
    /// The modules from which `use` has brought every name into scope.
    globs: Vec<ModulePath>,
}

impl Finder {
    /// Notes that the file uses `path`. Returns the path from the root of the crate, if `path` alone tells it.
    fn add(&mut self, path: &[&Ident]) -> Option<ModulePath> {
        let line = path.last()?.span().start().line;
        let names: Vec<String> = path.iter().map(ToString::to_string).collect();
        if !["crate", "super", "self"].contains(&names[0].as_str()) {
            if names.len() > 1 {
                self.relative_paths.push((names, line));
            }
            return None;
        }
        let mut target = self.module.clone();
        for name in names {
            match name.as_str() {
                "crate" => target.clear(),
                "super" => target.truncate(target.len().saturating_sub(1)),
                "self" => {}
                _ => target.push(name),
            }
        }
        self.imports.push(Import { target: target.clone(), line });
        Some(target)
    }

    fn add_use_tree(&mut self, prefix: &[&Ident], tree: &UseTree) {
        match tree {
            UseTree::Path(path) => self.add_use_tree(&[prefix, &[&path.ident]].concat(), &path.tree),
            UseTree::Group(group) => group.items.iter().for_each(|tree| self.add_use_tree(prefix, tree)),
            UseTree::Name(name) => {
                if let Some(target) = self.add(&[prefix, &[&name.ident]].concat()) {
                    self.aliases.push((target.last().cloned().unwrap_or_default(), target));
                }
            }
            UseTree::Rename(rename) => {
                if let Some(target) = self.add(&[prefix, &[&rename.ident]].concat()) {
                    self.aliases.push((rename.rename.to_string(), target));
                }
            }
            UseTree::Glob(_) => {
                let parent = self.add(prefix);
                self.globs.extend(parent);
            }
        }
    }

    /// Adds the paths among the arguments of a macro, which `syn` leaves as tokens.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        let mut path = Vec::new();
        for (index, token) in tokens.iter().enumerate() {
            match token {
                TokenTree::Group(group) => self.add_tokens(group.stream()),
                TokenTree::Ident(name) => {
                    path.push(name);
                    let continues = matches!(&tokens[index + 1..], [TokenTree::Punct(colon), _, TokenTree::Ident(_), ..]
                        if colon.as_char() == ':' && colon.spacing() == Spacing::Joint);
                    if !continues {
                        self.add(&std::mem::take(&mut path));
                    }
                }
                _ => {}
            }
        }
    }
}

impl Visit<'_> for Finder {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        let is_for_tests = item.attrs.iter().any(|attribute| {
            attribute.path().is_ident("cfg") && attribute.parse_args::<Ident>().is_ok_and(|name| name == "test")
        });
        if !is_for_tests {
            self.module.push(item.ident.to_string());
            visit::visit_item_mod(self, item);
            self.module.pop();
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add(&path.segments.iter().map(|segment| &segment.ident).collect::<Vec<_>>());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.add_tokens(call.tokens.clone());
        visit::visit_macro(self, call);
    }
}
