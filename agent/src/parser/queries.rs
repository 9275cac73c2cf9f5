//! Each question of [`rprofd_code::Module`] twice: for the daemon to ask, and for the parser to answer.

use std::{collections::BTreeSet, error::Error, ops::Range};

use rprofd_code::{
    Frame, Signature, SourceLine, Span, Symbol,
    access::{Access, Obstacle},
    data::{FrameRegisters, Pointer, Reader, Shape},
    marks::{Mark, Usdt},
    names::Pattern,
    route::{Loop, Route, Waypoint},
    standard::Origins,
};

use super::{Module, module::Basics};

/// The arguments that are lent come before the semicolon. After `else` is the answer of a module that was given up.
/// A question with a `|read|` may read the target's memory.
macro_rules! questions {
    (@first $value:expr $(, $other:expr)?) => { $value };
    ($(
        fn $name:ident($($lent:ident: &$kind:ty),*; $($given:ident: $type:ty),*) $(|$read:ident|)? -> $answer:ty
            = $call:ident $(, else $fallback:expr)?;
    )*) => {
        impl Module {$(
            pub fn $name(&self, $($lent: &$kind,)* $($given: $type,)* $($read: Reader)?) -> $answer {
                let answer = self.ask(stringify!($name), &($($lent,)* $($given,)*), questions!(@first $($read,)? &|_| None));
                answer.unwrap_or_else(questions!(@first $(|| $fallback,)? Default::default))
            }
        )*}

        fn answer_of(module: &rprofd_code::Module, name: &str, arguments: &[u8], reader: Reader) -> postcard::Result<Vec<u8>> {
            match name {
                $(stringify!($name) => {
                    let ($($lent,)* $($given,)*): ($(<$kind as ToOwned>::Owned,)* $($type,)*) = postcard::from_bytes(arguments)?;
                    $(let $read = reader;)?
                    postcard::to_stdvec(&module.$call($(&$lent,)* $($given,)* $($read)?))
                })*
                _ => Err(postcard::Error::DeserializeBadEnum),
            }
        }
    };
}

questions! {
    fn ask_origins(;) -> Origins = origins;
    fn ask_has_debug_info(;) -> bool = has_debug_info;
    fn ask_is_allocator(;) -> bool = is_allocator;
    fn ask_functions(;) -> Vec<Symbol<'static>> = all_functions;
    fn ask_address_of_mapping(; offsets: Range<u64>) -> Option<u64> = address_of_mapping;
    fn ask_function_at(; address: u64) -> Option<Symbol<'static>> = function_at;
    fn ask_global_at(; address: u64) -> Option<Symbol<'static>> = global_at;
    fn file_offsets(addresses: &[u64];) -> Vec<Option<u64>> = file_offsets;
    fn spare_code(;) -> Option<Range<u64>> = spare_code;
    fn is_rust(;) -> bool = is_rust;
    fn unwind_rows(;) -> Vec<u64> = unwind_rows;
    fn mentions(text: &str;) -> bool = mentions;
    fn has_constant(text: &str;) -> bool = has_constant;
    fn signature(function: &Symbol;) -> Option<Signature> = signature;
    fn frames(function: &Symbol; address: u64) -> Vec<Frame> = frames, else vec![Frame::default()];
    fn spans(function: &Symbol;) -> Vec<Span> = spans;
    fn callees(function: &Symbol;) -> Vec<Span> = callees;
    fn is_in_loop(; address: u64) -> bool = is_in_loop;
    fn probe_site(; address: u64) -> Option<u64> = probe_site;
    fn is_cheap_site(; site: u64) -> bool = is_cheap_site;
    fn functions_named(pattern: &Pattern;) -> Vec<Symbol<'static>> = functions_named;
    fn entries_of(pattern: &Pattern; inlined: bool) -> BTreeSet<u64> = entries_of;
    fn entries_of_line(line: &SourceLine;) -> Result<BTreeSet<u64>, BTreeSet<u32>> = entries_of_line, else Err(BTreeSet::new());
    fn spin_loops(function: &Symbol;) -> Vec<Range<u64>> = spin_loops;
    fn usdt_probes(;) -> Vec<Usdt> = usdt_probes;
    fn marks(;) -> Vec<Mark> = marks;
    fn reporter_sites(;) -> Vec<u64> = reporter_sites;
    fn route(function: &Symbol; with_loops: bool, may_probe_returns: bool) -> Option<Route> = route;
    fn argument_site(function: &Symbol;) -> Option<u64> = argument_site;
    fn call_site(function: &Symbol, positions: &[u8];) -> Option<u64> = call_site;
    fn lines_of(function: &Symbol, spans: &[Span], of: &Loop;) -> Option<(String, Range<u32>)> = lines_of;
    fn landings(;) -> Vec<Waypoint> = landings;
    fn may_leave_handlers(;) -> bool = may_leave_handlers;
    fn access_before(; address: u64) -> Result<Access, Obstacle> = access_before, else Err(Obstacle::Undecodable);
    fn access_at(; address: u64) -> Option<Access> = access_at;
    fn shape_of(global: &Symbol;) -> Option<Shape> = shape_of;
    fn global_pointers(; bias: u64) |read| -> Vec<Pointer> = global_pointers;
    fn examine_frame(registers: &FrameRegisters; address: u64, bias: u64, wanted: bool) |read|
        -> Option<(Vec<Pointer>, Option<FrameRegisters>)> = examine_frame;
}

/// Of a module that could not be opened, only the basics are asked.
pub fn answer(
    module: &Result<rprofd_code::Module, String>,
    name: &str,
    arguments: &[u8],
    read: Reader,
) -> Result<Vec<u8>, Box<dyn Error>> {
    Ok(match module {
        Ok(module) if name != "basics" => answer_of(module, name, arguments, read)?,
        _ => postcard::to_stdvec(&module.as_ref().map(|module| Basics { is_go: module.is_go(), end: module.end() }))?,
    })
}
