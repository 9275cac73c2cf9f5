//! Where a function is defined, and its name with its scope. GCC gives a static C++ function or a lambda no linkage
//! name, so the scope has to be read from the entries around the function's own.

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use gimli::{AttributeValue, UnitOffset, UnitRef};

use super::{Entry, MAX_LINKS, Reader, follow, inherited, inherited_with, text};
use crate::{Position, frame::file_name, names};

/// The most scopes that one name is qualified with.
const MAX_SCOPES: usize = 32;

#[derive(Clone)]
pub struct Definition {
    /// The name with its namespaces and classes, for a C++ function.
    pub qualified_name: Option<String>,
    pub position: Option<Position>,
}

/// Identifies a unit: the address of its file's debug info in the parser, and its offset there.
type UnitKey = (usize, usize);

fn key_of(unit: UnitRef<Reader>) -> UnitKey {
    (std::ptr::from_ref(unit.dwarf).addr(), unit.header.offset().0)
}

/// The innermost scope around each namespace, type and function of a unit that is not at its top level.
type Parents = HashMap<UnitOffset, UnitOffset>;

#[derive(Default)]
pub struct Definitions {
    /// By the file of debug info, and the offset there of the entry that the function's copies refer to.
    by_origin: RefCell<HashMap<(usize, usize), Option<Definition>>>,
    parents: RefCell<HashMap<UnitKey, Rc<Parents>>>,
}

impl Definitions {
    /// The definition of the function that `entry` describes, or is an inlined call of.
    pub fn of(&self, unit: UnitRef<Reader>, entry: &Entry) -> Option<Definition> {
        let (file, unit_start) = key_of(unit);
        let origin = match entry.attr_value(gimli::DW_AT_abstract_origin) {
            Some(AttributeValue::UnitRef(offset)) => unit_start.saturating_add(offset.0),
            Some(AttributeValue::DebugInfoRef(offset)) => offset.0,
            _ => unit_start.saturating_add(entry.offset().0),
        };
        let read = || {
            with_declaration(unit, entry, MAX_LINKS, &|declaring_unit, declaration| {
                let is_cpp = is_cpp(declaring_unit).or(is_cpp(unit)) == Some(true);
                let qualified_name = is_cpp.then(|| self.qualified_name(declaring_unit, declaration, MAX_SCOPES));
                let closure = is_cpp.then(|| self.closure_type(declaring_unit, declaration)).flatten();
                let position = closure.and_then(|closure| position(declaring_unit, &closure));
                let position = position.or_else(|| self::position(unit, entry));
                Some(Definition { qualified_name: qualified_name.flatten(), position })
            })
        };
        self.by_origin.borrow_mut().entry((file, origin)).or_insert_with(read).clone()
    }

    fn parent(&self, unit: UnitRef<Reader>, entry: &Entry) -> Option<Entry> {
        let read = || Rc::new(read_parents(unit).unwrap_or_default());
        let parents = Rc::clone(self.parents.borrow_mut().entry(key_of(unit)).or_insert_with(read));
        unit.entry(*parents.get(&entry.offset())?).ok()
    }

    /// The unnamed type of a lambda, if `function` is the lambda's body.
    fn closure_type(&self, unit: UnitRef<Reader>, function: &Entry) -> Option<Entry> {
        let name_of = |entry: &Entry| inherited(unit, entry, gimli::DW_AT_name, MAX_LINKS);
        name_of(function).filter(|name| name.starts_with(names::CALL_OPERATOR))?;
        let is_unnamed = |scope: &Entry| name_of(scope).is_none_or(|name| name.starts_with("<lambda"));
        self.parent(unit, function).filter(is_unnamed)
    }

    /// The name of a declaration, after those of the scopes around it. An anonymous namespace has an empty name.
    fn qualified_name(&self, unit: UnitRef<Reader>, entry: &Entry, scopes_left: usize) -> Option<String> {
        let (own, scope) = match self.closure_type(unit, entry) {
            Some(closure) => {
                let line = position(unit, &closure).or_else(|| position(unit, entry))?.line;
                (names::lambda(line), self.parent(unit, &closure))
            }
            None => {
                let linkage_name = inherited(unit, entry, gimli::DW_AT_linkage_name, MAX_LINKS);
                if let Some(name) = linkage_name.filter(|name| names::is_mangled(name) && !names::may_be_lambda(name)) {
                    return Some(names::readable(&name));
                }
                (inherited(unit, entry, gimli::DW_AT_name, MAX_LINKS).unwrap_or_default(), self.parent(unit, entry))
            }
        };
        let Some(scope) = scope else { return Some(own) };
        let scopes_left = scopes_left.checked_sub(1)?;
        let outer =
            with_declaration(unit, &scope, MAX_LINKS, &|unit, scope| self.qualified_name(unit, scope, scopes_left))?;
        Some(if outer.is_empty() || own.is_empty() { outer + &own } else { format!("{outer}::{own}") })
    }
}

/// Whether a unit is written in C++. `None` if the unit does not say, as one that dwz has made.
fn is_cpp(unit: UnitRef<Reader>) -> Option<bool> {
    let root = unit.entry(unit.header.root_offset()).ok()?;
    let AttributeValue::Language(language) = root.attr_value(gimli::DW_AT_language)? else { return None };
    Some(language.static_string().is_some_and(|name| name.starts_with("DW_LANG_C_plus_plus")))
}

/// Calls `then` with the first declaration of `entry`, which is the entry that lies inside the function's scope.
fn with_declaration<T>(
    unit: UnitRef<Reader>,
    entry: &Entry,
    links_left: usize,
    then: &dyn Fn(UnitRef<Reader>, &Entry) -> Option<T>,
) -> Option<T> {
    match entry.attr_value(gimli::DW_AT_abstract_origin).or(entry.attr_value(gimli::DW_AT_specification)) {
        Some(earlier) => {
            let links_left = links_left.checked_sub(1)?;
            follow(unit, earlier, &|unit, entry| with_declaration(unit, entry, links_left, then))
        }
        None => then(unit, entry),
    }
}

fn position(unit: UnitRef<Reader>, entry: &Entry) -> Option<Position> {
    let number = |name| inherited_with(unit, entry, name, MAX_LINKS, &|_, value| value.udata_value());
    let file = inherited_with(unit, entry, gimli::DW_AT_decl_file, MAX_LINKS, &|unit, value| {
        let AttributeValue::FileIndex(index) = value else { return None };
        text(unit, unit.line_program.as_ref()?.header().file(index)?.path_name())
    });
    Some(Position {
        file: file_name(&file.unwrap_or_default()).to_owned(),
        line: number(gimli::DW_AT_decl_line)? as u32,
        column: number(gimli::DW_AT_decl_column).unwrap_or(0) as u32,
    })
}

fn read_parents(unit: UnitRef<Reader>) -> gimli::Result<Parents> {
    use gimli::{DW_TAG_class_type, DW_TAG_namespace, DW_TAG_structure_type, DW_TAG_subprogram, DW_TAG_union_type};
    const SCOPES: [gimli::DwTag; 5] =
        [DW_TAG_namespace, DW_TAG_class_type, DW_TAG_structure_type, DW_TAG_union_type, DW_TAG_subprogram];

    let (mut parents, mut open_scopes) = (Parents::new(), Vec::<(isize, UnitOffset)>::new());
    let mut entries = unit.entries_raw(None)?;
    while !entries.is_empty() {
        let (depth, offset) = (entries.next_depth(), entries.next_offset());
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        entries.skip_attributes(abbreviation.attributes())?;
        while open_scopes.pop_if(|(scope_depth, _)| *scope_depth >= depth).is_some() {}
        if SCOPES.contains(&abbreviation.tag()) {
            parents.extend(open_scopes.last().map(|&(_, parent)| (offset, parent)));
            open_scopes.push((depth, offset));
        }
    }
    Ok(parents)
}
