//! How much of a process's time is in code of a managed language that has no name, and what the user can do about that.

use rprofd_code::{generated::Author, runtime::Runtime};
use rprofd_proto::v1::Warning;
use rprofd_shared::address::ModuleAddress;

use super::GeneratedCode;
use crate::process::Process;

/// A warning needs at least this many samples without a name, and this percentage of the process's samples.
const MIN_SAMPLES: u64 = 20;
const MIN_PERCENT: u64 = 10;
const FRAME_POINTER_FLAG: &str = "-XX:+PreserveFramePointer";

#[derive(Default)]
pub struct Coverage {
    runtime: Option<Runtime>,
    /// Whether the process's arguments or environment ask a JVM to keep frame pointers.
    asks_for_frame_pointers: bool,
    samples: u64,
    /// The samples that have generated code or the runtime's own on their stack, but no function with a name.
    unnamed: u64,
    /// The samples whose innermost generated code has a name.
    named: u64,
    /// The samples that are in a library's generated code, with none of the program's on their stack.
    only_in_libraries: u64,
    /// The samples whose innermost generated code may have functions inlined that cannot be told from it.
    with_unplaced_calls: u64,
}

impl Coverage {
    pub fn runtime(&self) -> Option<Runtime> {
        self.runtime
    }

    pub fn set_runtime(&mut self, runtime: Runtime, process: &Process) {
        if self.runtime.replace(runtime).is_none() && runtime == Runtime::Jvm {
            let has_flag = |file| process.read(file).is_ok_and(|words| words.contains(FRAME_POINTER_FLAG));
            self.asks_for_frame_pointers = has_flag("cmdline") || has_flag("environ");
        }
    }

    pub fn count(&mut self, frames: &[ModuleAddress], code: &GeneratedCode) {
        let innermost = frames.iter().find(|frame| frame.generated_address().is_some());
        let function = innermost.and_then(|&frame| code.function_at(frame)).map(|(_, function)| function);
        let is_unknown_node = self.runtime == Some(Runtime::Node) && code.v8.is_none();
        self.with_unplaced_calls +=
            u64::from(function.is_some_and(|function| function.has_unplaced_calls || is_unknown_node));
        let shows_no_frames = match self.runtime {
            None | Some(Runtime::Jvm | Runtime::Node) => false,
            Some(Runtime::Python) => code.python.is_none(),
            Some(Runtime::Ruby | Runtime::Perl | Runtime::Php | Runtime::Lua) => true,
        };
        let function_at = |frame: &ModuleAddress| Some(code.function_at(*frame)?.1);
        let mut all_frames = frames.iter().filter_map(function_at).flat_map(|function| function.frames());
        let is_only_in_libraries =
            frames.first().and_then(function_at).is_some() && all_frames.all(|(_, author)| author == Author::Library);
        self.only_in_libraries += u64::from(is_only_in_libraries);
        self.samples += 1;
        match function.map(|function| function.author) {
            Some(Author::Program | Author::Library) => self.named += 1,
            _ => self.unnamed += u64::from(innermost.is_some() || shows_no_frames),
        }
    }

    pub fn warnings(&self, pid: u32, code: &GeneratedCode) -> Vec<Warning> {
        let is_large = |count: u64| count >= MIN_SAMPLES && 100 * count >= MIN_PERCENT * self.samples;
        let mut warnings = Vec::new();
        if is_large(self.unnamed) {
            let (percent, advice) = (100 * self.unnamed / self.samples, self.advice(code.has_symbol_file()));
            let message = format!("{percent}% of the samples of process {pid} are in {advice}");
            warnings.push(Warning::new("runtime_unnamed", message));
        }
        if self.runtime == Some(Runtime::Jvm) && !self.asks_for_frame_pointers && is_large(self.named) {
            let message = format!(
                "the callers of compiled Java methods in process {pid} are missing or incomplete; start the JVM with \
                 {FRAME_POINTER_FLAG} for whole stacks, and for --inclusive and --select to cover callees"
            );
            warnings.push(Warning::new("no_frame_pointers", message));
        }
        if self.runtime == Some(Runtime::Node) && is_large(self.only_in_libraries) {
            let message = format!(
                "{}% of the samples of process {pid} are in JavaScript of Node or of packages, into which V8 may have \
                 inlined the program's own functions; start node with --no-turbo-inlining to tell them apart",
                100 * self.only_in_libraries / self.samples
            );
            warnings.push(Warning::new("inlined_into_library", message));
        }
        if is_large(self.with_unplaced_calls) {
            let flags =
                if code.v8.is_some() { "--no-maglev-inlining" } else { "--no-turbo-inlining --no-maglev-inlining" };
            let message = format!(
                "{}% of the samples of process {pid} are in JavaScript whose inlined functions cannot be seen, so their \
                 time counts for their callers; start node with {flags} to tell them apart",
                100 * self.with_unplaced_calls / self.samples
            );
            warnings.push(Warning::new("inlining_unseen", message));
        }
        warnings
    }

    fn advice(&self, has_symbol_file: bool) -> &'static str {
        match (self.runtime, has_symbol_file) {
            (Some(Runtime::Jvm), true) => {
                "the JVM's interpreter, or in methods compiled after its perf map was written; record again once the \
                 JVM has warmed up"
            }
            (Some(Runtime::Jvm), false) => {
                "Java code that has no names; rprofctl on the JVM's host, or `jcmd PID Compiler.perfmap`, gets them \
                 from JDK 17 or later, unless the JVM has -XX:+DisableAttachMechanism or -XX:-UsePerfData"
            }
            (Some(Runtime::Node), false) => "JavaScript that has no names; start node with --perf-basic-prof",
            (Some(Runtime::Python), _) => {
                "Python code that has no names; only CPython 3.11 to 3.13 with the GIL is read"
            }
            (Some(Runtime::Ruby), _) => {
                "Ruby code that has no names; with Ruby 3.3, --yjit-perf names compiled methods"
            }
            (Some(Runtime::Php), _) => "PHP code that has no names; opcache.jit_debug=0x10 names compiled functions",
            (Some(Runtime::Perl), _) => "Perl code, whose functions rprofd cannot name",
            (Some(Runtime::Lua), _) => "Lua code, whose functions rprofd cannot name",
            (_, true) => "generated code that its perf map or jitdump file does not list",
            (None, false) => {
                "generated code that has no names; have its runtime write a perf map, as DOTNET_PerfMapEnabled=1 does \
                 for .NET and +JPperf true for Erlang"
            }
        }
    }
}
