//! The types that a function takes and returns, written much as in C.

use gimli::{AttributeValue, UnitRef};
use serde::{Deserialize, Serialize};

use super::{DebugInfo, Entry, MAX_LINKS, Reader, children, follow, inherited, inherited_with};

const MAX_PARAMETERS: usize = 256;

/// The names of a function's result type and parameter types.
#[derive(Deserialize, Serialize)]
pub struct Signature {
    pub result: String,
    pub parameters: Vec<String>,
}

/// The name of the type of `entry`. An unknown type is written `?`.
fn type_name(unit: UnitRef<Reader>, entry: &Entry, links_left: usize) -> String {
    let Some(links_left) = links_left.checked_sub(1) else { return "?".to_owned() };
    let name = |unit: UnitRef<Reader>, entry: &Entry| {
        let inner = || type_name(unit, entry, links_left);
        Some(inherited(unit, entry, gimli::DW_AT_name, MAX_LINKS).unwrap_or_else(|| match entry.tag() {
            gimli::DW_TAG_pointer_type | gimli::DW_TAG_array_type => inner() + "*",
            gimli::DW_TAG_reference_type => inner() + "&",
            gimli::DW_TAG_rvalue_reference_type => inner() + "&&",
            gimli::DW_TAG_const_type => inner() + " const",
            gimli::DW_TAG_volatile_type | gimli::DW_TAG_restrict_type | gimli::DW_TAG_atomic_type => inner(),
            gimli::DW_TAG_subroutine_type => inner() + "()",
            _ => "?".to_owned(),
        }))
    };
    let named =
        |unit: UnitRef<Reader>, value: AttributeValue<Reader>| follow(unit, value, &name).or(Some("?".to_owned()));
    inherited_with(unit, entry, gimli::DW_AT_type, MAX_LINKS, &named).unwrap_or_else(|| "void".to_owned())
}

fn signature_of(unit: UnitRef<Reader>, function: &Entry) -> Option<Signature> {
    let parameter = |child: Entry| match child.tag() {
        gimli::DW_TAG_formal_parameter => Some(type_name(unit, &child, MAX_LINKS)),
        gimli::DW_TAG_unspecified_parameters => Some("...".to_owned()),
        _ => None,
    };
    let parameters = children(unit, function).filter_map(parameter).take(MAX_PARAMETERS).collect();
    Some(Signature { result: type_name(unit, function, MAX_LINKS), parameters })
}

impl DebugInfo {
    /// The signature of the outermost function at `address`: the one that was not inlined.
    pub fn signature(&self, address: u64) -> Option<Signature> {
        let mut frames = self.finish(self.context.find_frames(address)).ok()?;
        let outermost = std::iter::from_fn(|| frames.next().ok()?).last()?;
        let unit = self.finish(self.context.find_dwarf_and_unit(address))?;
        let function = unit.entry(outermost.dw_die_offset?).ok()?;
        // A copy that the optimiser has made may lack parameters, or have them in another order.
        match function.attr_value(gimli::DW_AT_abstract_origin) {
            Some(origin) => follow(unit, origin, &signature_of),
            None => signature_of(unit, &function),
        }
    }
}
