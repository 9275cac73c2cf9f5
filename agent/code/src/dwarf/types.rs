//! Follows the type of a variable: to the shape of an array, and through members and pointers to other memory.

use std::cell::{Cell, RefCell};

use gimli::{Attribute, AttributeValue, UnitRef};

use super::{Entry, MAX_LINKS, Reader, children, follow, inherited, inherited_with};
use crate::data::{self, Pointer, Shape};

/// Members and pointers between a variable and what it leads to.
const MAX_DEPTH: usize = 12;
/// Of those, pointers.
const MAX_HOPS: usize = 3;
/// Members and pointers that one search looks at.
const MAX_STEPS: usize = 20_000;
/// The members of these are the library's affair, and so are all that begin with an underscore.
const CONTAINERS: [&str; 5] = ["Vec<", "Box<", "&", "View<", "alloc::"];

type Then<'a, T> = &'a dyn Fn(UnitRef<Reader>, &Entry) -> Option<T>;

fn number(entry: &Entry, name: gimli::DwAt) -> Option<u64> {
    entry.attr(name).and_then(Attribute::udata_value)
}

/// Goes on with the type of `entry`, past its aliases and qualifiers.
fn with_type<T>(unit: UnitRef<Reader>, entry: &Entry, links: usize, then: Then<T>) -> Option<T> {
    let links = links.checked_sub(1)?;
    let resolve = |unit: UnitRef<Reader>, entry: &Entry| match entry.tag() {
        gimli::DW_TAG_typedef
        | gimli::DW_TAG_const_type
        | gimli::DW_TAG_volatile_type
        | gimli::DW_TAG_restrict_type
        | gimli::DW_TAG_atomic_type => with_type(unit, entry, links, then),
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

/// Of the type of `entry`. An array with a bound that is known only at run time has no dimensions.
pub fn shape(unit: UnitRef<Reader>, entry: &Entry, links: usize) -> Option<Shape> {
    let links = links.checked_sub(1)?;
    with_type(unit, entry, 2 * MAX_LINKS, &|unit, own| {
        if own.tag() != gimli::DW_TAG_array_type {
            let element = match inherited(unit, own, gimli::DW_AT_name, MAX_LINKS) {
                None if is_pointer(own) => shape(unit, own, links).map_or("void".to_owned(), |to| to.element) + "*",
                name => name.unwrap_or_default(),
            };
            let element_bytes = number(own, gimli::DW_AT_byte_size).unwrap_or(if is_pointer(own) { 8 } else { 0 });
            return Some(Shape { element, element_bytes, dimensions: Vec::new() });
        }
        let length = |range: Entry| {
            number(&range, gimli::DW_AT_count).or_else(|| number(&range, gimli::DW_AT_upper_bound)?.checked_add(1))
        };
        let (lengths, inner) =
            (children(unit, own).map(length).collect::<Option<Vec<u64>>>(), shape(unit, own, links)?);
        Some(Shape { dimensions: lengths.map(|outer| [outer, inner.dimensions].concat()).unwrap_or_default(), ..inner })
    })
}

/// Where a value is: in memory, or in pieces that have each been read, by their offsets.
#[derive(Clone)]
pub enum Datum {
    At(u64),
    Words(Vec<(u64, u64)>),
}

impl Datum {
    fn member(&self, offset: u64) -> Self {
        match self {
            Self::At(address) => Self::At(address.wrapping_add(offset)),
            Self::Words(words) => {
                Self::Words(words.iter().filter_map(|&(at, word)| Some((at.checked_sub(offset)?, word))).collect())
            }
        }
    }
}

/// The way from a variable so far.
#[derive(Clone, Default)]
struct Path {
    name: String,
    /// It has gone into a container, so the name is complete.
    is_closed: bool,
    separator: &'static str,
    depth: usize,
    hops: usize,
}

impl Path {
    fn then(&self, member: &str, closes: bool) -> Self {
        let is_closed = self.is_closed || (!self.name.is_empty() && (closes || member.starts_with('_')));
        let (name, separator) = match member {
            _ if is_closed || member.is_empty() => (self.name.clone(), self.separator),
            _ if self.name.is_empty() => (member.to_owned(), "."),
            _ => (format!("{}{}{member}", self.name, self.separator), "."),
        };
        Self { name, is_closed, separator, depth: self.depth + 1, hops: self.hops }
    }
}

pub struct Search<'a> {
    read: data::Reader<'a>,
    steps: Cell<usize>,
    found: RefCell<Vec<Pointer>>,
}

impl<'a> Search<'a> {
    pub fn new(read: data::Reader<'a>) -> Self {
        Self { read, steps: Cell::new(0), found: RefCell::default() }
    }

    pub fn finish(self) -> Vec<Pointer> {
        self.found.into_inner()
    }

    /// A variable that the compiler has made up, such as `this`, adds nothing to the names of its members.
    pub fn add(&self, unit: UnitRef<Reader>, variable: &Entry, datum: &Datum) {
        let name = inherited(unit, variable, gimli::DW_AT_name, MAX_LINKS).unwrap_or_default();
        let is_made_up =
            ["this", "self"].contains(&name.as_str()) || name.starts_with(['.', '_']) || name.starts_with("D.");
        self.explore(unit, variable, datum, &Path::default().then(if is_made_up { "" } else { &name }, false));
    }

    /// `datum` has the type of `entry`.
    fn explore(&self, unit: UnitRef<Reader>, entry: &Entry, datum: &Datum, path: &Path) {
        if path.depth < MAX_DEPTH && self.steps.replace(self.steps.get() + 1) < MAX_STEPS {
            with_type(unit, entry, 2 * MAX_LINKS, &|unit, own| match own.tag() {
                gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type => self.explore_members(unit, own, datum, path),
                _ if is_pointer(own) => self.explore_pointer(unit, own, datum, path),
                _ => None,
            });
        }
    }

    fn explore_members(&self, unit: UnitRef<Reader>, own: &Entry, datum: &Datum, path: &Path) -> Option<()> {
        let name = |entry: &Entry| inherited(unit, entry, gimli::DW_AT_name, MAX_LINKS).unwrap_or_default();
        let is_container = CONTAINERS.iter().any(|start| name(own).starts_with(start));
        for member in children(unit, own) {
            let offset = number(&member, gimli::DW_AT_data_member_location);
            if let (gimli::DW_TAG_member | gimli::DW_TAG_inheritance, Some(offset)) = (member.tag(), offset) {
                // OpenMP and lambdas hold each variable of the program under its own name.
                let member_name = name(&member);
                let shown = if path.name.is_empty() { member_name.trim_start_matches("__") } else { &member_name };
                self.explore(unit, &member, &datum.member(offset), &path.then(shown, is_container));
            }
        }
        Some(())
    }

    fn explore_pointer(&self, unit: UnitRef<Reader>, own: &Entry, datum: &Datum, path: &Path) -> Option<()> {
        let address = match datum {
            Datum::At(address) => (self.read)(*address),
            Datum::Words(words) => words.iter().find(|word| word.0 == 0).map(|word| word.1),
        };
        let address = address.filter(|&address| address != 0)?;
        if !path.name.is_empty() {
            let of_rows = |unit: UnitRef<Reader>, to: &Entry| {
                is_pointer(to).then(|| shape(unit, to, MAX_LINKS).unwrap_or_default())
            };
            let (shape, rows) =
                (shape(unit, own, MAX_LINKS).unwrap_or_default(), with_type(unit, own, MAX_LINKS, &of_rows));
            self.found.borrow_mut().push(Pointer { name: path.name.clone(), address, shape, rows });
        }
        let separator = if own.tag() == gimli::DW_TAG_pointer_type { "->" } else { "." };
        let onward = Path { separator, hops: path.hops + 1, depth: path.depth + 1, ..path.clone() };
        (onward.hops < MAX_HOPS && !path.is_closed).then(|| self.explore(unit, own, &Datum::At(address), &onward))
    }
}
