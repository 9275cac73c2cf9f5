//! The queries that the daemon can send to the parser: one for each method of [`rprofd_code::Module`] that it uses.
//! Each query is documented at that method.

use std::{borrow::Cow, collections::BTreeSet, ops::Range};

use rprofd_code::{
    Frame, ReturnSite, Signature, SourceLine, SourceRange, Symbol,
    access::{Access, Arrival},
    data::{FrameRegisters, PointerVariable, Shape, WordReader},
    generated::{python::Interpreter, v8},
    marks::{Mark, Usdt},
    names::Pattern,
    runtime::Runtime,
    system_code::Origins,
    trace_probes::{FunctionProbes, Loop, TraceProbe},
};
use serde::{Deserialize, Serialize};

use super::{Module, module::Summary};

/// Generates three things from one list: the enum [`Query`], a method of the daemon's [`Module`] that sends each query,
/// and [`execute`], with which the parser runs one. An entry has this form:
///
/// ```text
/// Variant: fn daemon_method(borrowed arguments; arguments by value) |read| -> Result = parser_method, else fallback;
/// ```
///
/// `|read|` is optional, and lets the query read the target's memory. `else` is optional too, and gives the result for
/// a module on which the parser has failed, in place of the default value.
macro_rules! queries {
    (@first $value:expr $(, $other:expr)?) => { $value };
    ($(
        $variant:ident: fn $method:ident($($borrowed:ident: &$referent:ty),*; $($owned:ident: $type:ty),*)
            $(|$read:ident|)? -> $result:ty = $parser_method:ident $(, else $fallback:expr)?;
    )*) => {
        #[derive(Deserialize, Serialize)]
        #[allow(clippy::large_enum_variant, reason = "only one query exists at a time")]
        pub enum Query<'a> {
            /// The first query on every module. Its result is a [`Summary`], or why the module could not be opened.
            Summary,
            $($variant { $($borrowed: Cow<'a, $referent>,)* $($owned: $type,)* },)*
        }

        impl<'a> Module {$(
            pub fn $method(&self, $($borrowed: &'a $referent,)* $($owned: $type,)* $($read: WordReader)?) -> $result {
                let query = Query::$variant { $($borrowed: Cow::Borrowed($borrowed),)* $($owned,)* };
                let result = self.query(query, queries!(@first $($read,)? &|_| None));
                result.unwrap_or_else(queries!(@first $(|| $fallback,)? Default::default))
            }
        )*}

        /// Runs `query` in the parser, and returns its serialised result.
        pub fn execute(module: &rprofd_code::Module, query: Query, read_word: WordReader) -> postcard::Result<Vec<u8>> {
            match query {
                Query::Summary => postcard::to_stdvec(&Ok::<_, String>(Summary::of(module))),
                $(Query::$variant { $($borrowed,)* $($owned,)* } => {
                    $(let $read = read_word;)?
                    postcard::to_stdvec(&module.$parser_method($(&$borrowed,)* $($owned,)* $($read)?))
                })*
            }
        }
    };
}

queries! {
    // `Module` wraps these in methods without the prefix, most of which cache the result.
    Origins: fn query_origins(;) -> Origins = origins;
    HasDebugInfo: fn query_has_debug_info(;) -> bool = has_debug_info;
    IsAllocator: fn query_is_allocator(;) -> bool = is_allocator;
    Runtime: fn query_runtime(;) -> Option<Runtime> = runtime;
    PythonInterpreter: fn query_python_interpreter(;) -> Option<Interpreter> = python_interpreter;
    Functions: fn query_functions(;) -> Vec<Symbol<'static>> = all_functions;
    AddressOfMapping: fn query_address_of_mapping(; offsets: Range<u64>) -> Option<u64> = address_of_mapping;
    FunctionAt: fn query_function_at(; address: u64) -> Option<Symbol<'static>> = function_at;
    GlobalAt: fn query_global_at(; address: u64) -> Option<Symbol<'static>> = global_at;

    // The file and its symbols.
    FileOffsets: fn file_offsets(addresses: &[u64];) -> Vec<Option<u64>> = file_offsets;
    CodePadding: fn code_padding(;) -> Option<Range<u64>> = code_padding;
    V8Release: fn v8_release(;) -> Option<v8::Release> = v8_release;
    IsRust: fn is_rust(;) -> bool = is_rust;
    UnwindRows: fn unwind_rows(;) -> Vec<u64> = unwind_rows;
    SymbolNamesContain: fn symbol_names_contain(text: &str;) -> bool = symbol_names_contain;
    RodataContains: fn rodata_contains(text: &str;) -> bool = rodata_contains;
    FunctionsNamed: fn functions_named(pattern: &Pattern;) -> Vec<Symbol<'static>> = functions_named;
    Aliases: fn aliases(; entry: u64) -> Vec<String> = aliases;
    HasUnresolvedIndirectFunction: fn has_unresolved_indirect_function(pattern: &Pattern;)
        -> bool = has_unresolved_indirect_function;

    // Source positions.
    InlinedFunctions: fn inlined_functions(;) -> BTreeSet<String> = inlined_functions;
    Signature: fn signature(function: &Symbol<'a>;) -> Option<Signature> = signature;
    Frames: fn frames(function: &Symbol<'a>; address: u64) -> Vec<Frame> = frames, else vec![Frame::default()];
    SourceRanges: fn source_ranges(function: &Symbol<'a>;) -> Vec<SourceRange> = source_ranges;
    CalleeFrames: fn callee_frames(function: &Symbol<'a>;) -> Vec<SourceRange> = callee_frames;
    LoopLines: fn loop_lines(function: &Symbol<'a>, loops: &[Loop];)
        -> Vec<Option<(String, Range<u32>)>> = loop_lines;

    // Probe sites and marks.
    IsInLoop: fn is_in_loop(; address: u64) -> bool = is_in_loop;
    SpinLoops: fn spin_loops(function: &Symbol<'a>;) -> Vec<Range<u64>> = spin_loops;
    ProbeSite: fn query_probe_site(; address: u64, avoids_calls: bool) -> Option<u64> = probe_site;
    CallsAmong: fn calls_among(sites: &[u64];) -> BTreeSet<u64> = calls_among;
    CallsOf: fn calls_of(name: &str; entry: Option<u64>) -> Vec<u64> = calls_of;
    SingleSteppedAmong: fn single_stepped_among(sites: &[u64];) -> BTreeSet<u64> = single_stepped_among;
    ReturnSites: fn return_sites(function: &Symbol<'a>;) -> Vec<ReturnSite> = return_sites;
    AddressesOfProbe: fn addresses_of_probe(; site: u64) -> Vec<u64> = addresses_of_probe;
    IsEmulatedSite: fn is_emulated_site(; site: u64) -> bool = is_emulated_site;
    ArgumentSite: fn argument_site(function: &Symbol<'a>;) -> Option<u64> = argument_site;
    ReturnProbeSite: fn return_probe_site(function: &Symbol<'a>, positions: &[u8];) -> Option<u64> = return_probe_site;
    EntriesOf: fn entries_of(pattern: &Pattern; inlined: bool) -> BTreeSet<u64> = entries_of;
    EntriesOfLine: fn entries_of_line(line: &SourceLine;)
        -> Result<BTreeSet<u64>, BTreeSet<u32>> = entries_of_line, else Err(BTreeSet::new());
    UsdtProbes: fn usdt_probes(;) -> Vec<Usdt> = usdt_probes;
    Marks: fn marks(;) -> Vec<Mark> = marks;
    ProgressApiSites: fn progress_api_sites(;) -> Vec<u64> = progress_api_sites;

    // Tracing of calls and loops.
    FunctionProbes: fn function_probes(functions: &[Symbol<'a>]; with_loops: bool, avoids_calls: bool)
        -> Vec<Option<FunctionProbes>> = function_probes, else functions.iter().map(|_| None).collect();
    NonlocalExitProbes: fn nonlocal_exit_probes(;) -> Vec<TraceProbe> = nonlocal_exit_probes;

    // Memory accesses and variables.
    ArrivalsAt: fn arrivals_at(; address: u64) -> Option<Vec<Arrival>> = arrivals_at;
    IsUnoptimisedAt: fn is_unoptimised_at(; address: u64) -> bool = is_unoptimised_at;
    AccessAt: fn access_at(; address: u64) -> Option<Access> = access_at;
    AddressOfGlobal: fn address_of_global(name: &str;) -> Option<u64> = address_of_global;
    StaticFlags: fn static_flags(function: &Symbol<'a>;) -> BTreeSet<u64> = static_flags;
    LeadingStaticRead: fn leading_static_read(function: &Symbol<'a>;) -> Option<Range<u64>> = leading_static_read;
    ShapeOf: fn shape_of(global: &Symbol<'a>;) -> Option<Shape> = shape_of;
    GlobalPointers: fn global_pointers(; bias: u64) |read| -> Vec<PointerVariable> = global_pointers;
    UnwindFrame: fn unwind_frame(registers: &FrameRegisters; address: u64, bias: u64, with_pointers: bool) |read|
        -> Option<(Vec<PointerVariable>, Option<FrameRegisters>)> = unwind_frame;
}
