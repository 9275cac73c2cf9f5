//! Follows the type of a variable: to the shape of an array, and through members and pointers to other memory.

use std::cell::{Cell, RefCell};

use gimli::{Attribute, AttributeValue, UnitRef};

use super::{Entry, MAX_LINKS, Reader, children, follow, inherited, inherited_with};
use crate::data::{PointerVariable, Shape, WordReader};

/// The most members and pointers that are followed in a row from a variable.
const MAX_DEPTH: usize = 12;
/// The most pointers on one path from a variable.
const MAX_DEREFERENCES: usize = 3;
/// The most members and pointers that one search looks at in all.
const MAX_STEPS: usize = 20_000;
/// How the names of library container types begin. The members of such a type are implementation details and are left
/// out of a pointer's name, as are all members that begin with an underscore.
const CONTAINER_PREFIXES: [&str; 5] = ["Vec<", "Box<", "&", "View<", "alloc::"];

type Continuation<'a, T> = &'a dyn Fn(UnitRef<Reader>, &Entry) -> Option<T>;

fn unsigned_attribute(entry: &Entry, name: gimli::DwAt) -> Option<u64> {
    entry.attr(name).and_then(Attribute::udata_value)
}

/// Calls `then` with the type of `entry`, past its typedefs and qualifiers.
fn with_type<T>(unit: UnitRef<Reader>, entry: &Entry, links_left: usize, then: Continuation<T>) -> Option<T> {
    let links_left = links_left.checked_sub(1)?;
    let resolve = |unit: UnitRef<Reader>, entry: &Entry| match entry.tag() {
        gimli::DW_TAG_typedef
        | gimli::DW_TAG_const_type
        | gimli::DW_TAG_volatile_type
        | gimli::DW_TAG_restrict_type
        | gimli::DW_TAG_atomic_type => with_type(unit, entry, links_left, then),
        _ => then(unit, entry),
    };
    let found = |unit: UnitRef<Reader>, value: AttributeValue<Reader>| follow(unit, value, &resolve);
    inherited_with(unit, entry, gimli::DW_AT_type, MAX_LINKS, &found)
}

fn is_pointer(entry: &Entry) -> bool {
    matches!(
        entry.tag(),
        gimli::DW_TAG_pointer_type | gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type
    )
}

/// The shape of the type of `entry`. An array with a bound that is known only at run time has no dimensions.
pub fn shape(unit: UnitRef<Reader>, entry: &Entry, links_left: usize) -> Option<Shape> {
    let links_left = links_left.checked_sub(1)?;
    with_type(unit, entry, 2 * MAX_LINKS, &|unit, type_entry| {
        if type_entry.tag() != gimli::DW_TAG_array_type {
            let element = match inherited(unit, type_entry, gimli::DW_AT_name, MAX_LINKS) {
                None if is_pointer(type_entry) => {
                    shape(unit, type_entry, links_left).map_or("void".to_owned(), |to| to.element) + "*"
                }
                name => name.unwrap_or_default(),
            };
            let element_bytes = unsigned_attribute(type_entry, gimli::DW_AT_byte_size)
                .unwrap_or(if is_pointer(type_entry) { 8 } else { 0 });
            return Some(Shape { element, element_bytes, dimensions: Vec::new() });
        }
        let length = |range: Entry| {
            unsigned_attribute(&range, gimli::DW_AT_count)
                .or_else(|| unsigned_attribute(&range, gimli::DW_AT_upper_bound)?.checked_add(1))
        };
        let lengths: Option<Vec<u64>> = children(unit, type_entry).map(length).collect();
        let inner = shape(unit, type_entry, links_left)?;
        Some(Shape { dimensions: lengths.map(|outer| [outer, inner.dimensions].concat()).unwrap_or_default(), ..inner })
    })
}

/// Where a value is.
#[derive(Clone)]
pub enum ValueLocation {
    /// The value is at this address in the process.
    InMemory(u64),
    /// The value is in pieces, such as registers. Each piece has been read, and is given as its offset and its word.
    Words(Vec<(u64, u64)>),
}

impl ValueLocation {
    fn member(&self, offset: u64) -> Self {
        match self {
            Self::InMemory(address) => Self::InMemory(address.wrapping_add(offset)),
            Self::Words(words) => {
                Self::Words(words.iter().filter_map(|&(at, word)| Some((at.checked_sub(offset)?, word))).collect())
            }
        }
    }
}

/// The path from a variable, through members and pointers, to the value that the search has reached.
#[derive(Clone, Default)]
struct MemberPath {
    name: String,
    /// Whether the path has gone into a container, so that further members add nothing to the name.
    is_name_final: bool,
    /// What goes between the name and the next member: `.` or `->`.
    separator: &'static str,
    depth: usize,
    dereferences: usize,
}

impl MemberPath {
    fn with_member(&self, member: &str, in_container: bool) -> Self {
        let is_name_final = self.is_name_final || (!self.name.is_empty() && (in_container || member.starts_with('_')));
        let (name, separator) = match member {
            _ if is_name_final || member.is_empty() => (self.name.clone(), self.separator),
            _ if self.name.is_empty() => (member.to_owned(), "."),
            _ => (format!("{}{}{member}", self.name, self.separator), "."),
        };
        Self { name, is_name_final, separator, depth: self.depth + 1, dereferences: self.dereferences }
    }
}

/// Collects the non-null pointers that a set of variables lead to.
pub struct PointerSearch<'a> {
    read: WordReader<'a>,
    steps: Cell<usize>,
    found: RefCell<Vec<PointerVariable>>,
}

impl<'a> PointerSearch<'a> {
    pub fn new(read: WordReader<'a>) -> Self {
        Self { read, steps: Cell::new(0), found: RefCell::default() }
    }

    pub fn finish(self) -> Vec<PointerVariable> {
        self.found.into_inner()
    }

    /// Searches from `variable`, whose value is at `location`. The name of a compiler-generated variable, such as
    /// `this`, is left out of the names of its members.
    pub fn add(&self, unit: UnitRef<Reader>, variable: &Entry, location: &ValueLocation) {
        let name = inherited(unit, variable, gimli::DW_AT_name, MAX_LINKS).unwrap_or_default();
        let is_artificial =
            ["this", "self"].contains(&name.as_str()) || name.starts_with(['.', '_']) || name.starts_with("D.");
        self.explore(
            unit,
            variable,
            location,
            &MemberPath::default().with_member(if is_artificial { "" } else { &name }, false),
        );
    }

    /// Searches the value at `location`, which has the type of `entry`.
    fn explore(&self, unit: UnitRef<Reader>, entry: &Entry, location: &ValueLocation, path: &MemberPath) {
        if path.depth < MAX_DEPTH && self.steps.replace(self.steps.get() + 1) < MAX_STEPS {
            with_type(unit, entry, 2 * MAX_LINKS, &|unit, type_entry| match type_entry.tag() {
                gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type => {
                    self.explore_members(unit, type_entry, location, path)
                }
                _ if is_pointer(type_entry) => self.explore_pointer(unit, type_entry, location, path),
                _ => None,
            });
        }
    }

    fn explore_members(
        &self,
        unit: UnitRef<Reader>,
        type_entry: &Entry,
        location: &ValueLocation,
        path: &MemberPath,
    ) -> Option<()> {
        let name = |entry: &Entry| inherited(unit, entry, gimli::DW_AT_name, MAX_LINKS).unwrap_or_default();
        let is_container = CONTAINER_PREFIXES.iter().any(|start| name(type_entry).starts_with(start));
        for member in children(unit, type_entry) {
            let offset = unsigned_attribute(&member, gimli::DW_AT_data_member_location);
            if let (gimli::DW_TAG_member | gimli::DW_TAG_inheritance, Some(offset)) = (member.tag(), offset) {
                // OpenMP regions and lambdas capture each variable as a member of that name, at times after `__`.
                let member_name = name(&member);
                let shown = if path.name.is_empty() { member_name.trim_start_matches("__") } else { &member_name };
                self.explore(unit, &member, &location.member(offset), &path.with_member(shown, is_container));
            }
        }
        Some(())
    }

    fn explore_pointer(
        &self,
        unit: UnitRef<Reader>,
        type_entry: &Entry,
        location: &ValueLocation,
        path: &MemberPath,
    ) -> Option<()> {
        let address = match location {
            ValueLocation::InMemory(address) => (self.read)(*address),
            ValueLocation::Words(words) => words.iter().find(|word| word.0 == 0).map(|word| word.1),
        };
        let address = address.filter(|&address| address != 0)?;
        if !path.name.is_empty() {
            let of_rows = |unit: UnitRef<Reader>, to: &Entry| {
                is_pointer(to).then(|| shape(unit, to, MAX_LINKS).unwrap_or_default())
            };
            let shape = shape(unit, type_entry, MAX_LINKS).unwrap_or_default();
            let row_shape = with_type(unit, type_entry, MAX_LINKS, &of_rows);
            self.found.borrow_mut().push(PointerVariable { name: path.name.clone(), address, shape, row_shape });
        }
        let separator = if type_entry.tag() == gimli::DW_TAG_pointer_type { "->" } else { "." };
        let onward =
            MemberPath { separator, dereferences: path.dereferences + 1, depth: path.depth + 1, ..path.clone() };
        (onward.dereferences < MAX_DEREFERENCES && !path.is_name_final)
            .then(|| self.explore(unit, type_entry, &ValueLocation::InMemory(address), &onward))
    }
}
