//! Reads the names that runtimes give their generated code. Every compiled version of a function gets the same name.

use super::{Author, GeneratedFunction};
use crate::{Frame, Position, file_name, names};

/// What V8 puts before the name of a JavaScript function, and the letters that then tell its compilers apart.
const V8_FUNCTION_TAGS: [&str; 6] = ["JS", "LazyCompile", "Function", "InterpretedFunction", "Script", "Eval"];
const V8_TIERS: [char; 5] = ['*', '~', '^', '+', '\''];
const V8_HELPER_TAGS: [&str; 6] = ["Builtin", "Stub", "RegExp", "Handler", "BytecodeHandler", "Callback"];
const JVM_INTERPRETER: &str = "Interpreter";
/// How the names of the JVM's helper routines begin.
const JVM_HELPERS: [&str; 9] = [
    "StubRoutines",
    "vtable ",
    "itable ",
    "I2C/C2I",
    "MethodHandles adapters",
    "InlineCacheBuffer",
    "SafepointBlob",
    "_",
    "resolve_",
];
const JAVA_STANDARD_PACKAGES: [&str; 7] = ["java.", "javax.", "jdk.", "sun.", "com.sun.", "kotlin.", "scala."];

/// A name in a form that is not known is taken as it is, as that of the program's own code.
pub fn parse(name: &str) -> GeneratedFunction {
    let plain = || {
        let author = match name.split_once(':') {
            _ if name == JVM_INTERPRETER => Author::Interpreter,
            Some((tag, _)) if V8_HELPER_TAGS.contains(&tag) => Author::Library,
            _ if !names::is_mangled(name) && JVM_HELPERS.iter().any(|start| name.starts_with(start)) => Author::Library,
            _ => Author::Program,
        };
        GeneratedFunction::new(Frame { function: name.to_owned(), ..Frame::default() }, author)
    };
    javascript_function(name).or_else(|| java_method(name)).unwrap_or_else(plain)
}

/// Parses `JS:*name /path/file.js:LINE:COLUMN`. Node 18 gives no column.
fn javascript_function(text: &str) -> Option<GeneratedFunction> {
    let (_, rest) = text.split_once(':').filter(|(tag, _)| V8_FUNCTION_TAGS.contains(tag))?;
    let rest = rest.trim_start_matches(V8_TIERS);
    // Both a name, such as `get size`, and a path can have spaces.
    let space = [" /", " file://", " node:"].iter().filter_map(|start| rest.find(start)).min().or(rest.rfind(' '))?;
    let (name, place) = (&rest[..space], &rest[space + 1..]);
    let (before, last) = split_number(place)?;
    Some(match split_number(before) {
        Some((path, line)) => javascript(name, path, line, last),
        None => javascript(name, before, last, 0),
    })
}

/// Splits `text:NUMBER`.
fn split_number(text: &str) -> Option<(&str, u32)> {
    let (before, number) = text.rsplit_once(':')?;
    Some((before, number.parse().ok()?))
}

/// The JavaScript function that begins at this place. Its `name` may be empty.
pub(super) fn javascript(name: &str, path: &str, line: u32, column: u32) -> GeneratedFunction {
    let path = path.trim_start_matches("file://");
    let function =
        if name.is_empty() { format!("{}::{}", file_name(path), names::lambda(line)) } else { name.to_owned() };
    let is_library = path.starts_with("node:") || path.contains("/node_modules/");
    let defined_at = Some(Position { file: file_name(path).to_owned(), line, column });
    // The file and the line of the frame stay unknown, since a map does not tell the lines inside a function.
    let frame = Frame { function, defined_at, file: Some(path.to_owned()), ..Frame::default() };
    GeneratedFunction::new(frame, if is_library { Author::Library } else { Author::Program })
}

/// Parses `int package.Class.method(int, long)`.
fn java_method(text: &str) -> Option<GeneratedFunction> {
    let (_result, signature) = text.split_once(' ').filter(|_| text.ends_with(')'))?;
    let (name, _) = signature.split_once('(').filter(|(name, _)| name.contains('.') && !name.contains(' '))?;
    let is_library = JAVA_STANDARD_PACKAGES.iter().any(|package| name.starts_with(package));
    let frame = Frame { function: signature.to_owned(), name: Some(name.to_owned()), ..Frame::default() };
    Some(GeneratedFunction::new(frame, if is_library { Author::Library } else { Author::Program }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_the_source() {
        for (raw, name, author) in [
            ("JS:*stir /my app/a.js:1:17", "stir", Author::Program),
            ("LazyCompile:~get size node:internal/map:20:3", "get size", Author::Library),
            ("JS:^ file:///app/a.mjs:6:2", "a.mjs::{lambda at line 6}", Author::Program),
            ("LazyCompile:*stir /app/a.js:4", "stir", Author::Program),
            ("Builtin:ArrayPush", "Builtin:ArrayPush", Author::Library),
            ("long app.Mixer.stir(long, int[])", "app.Mixer.stir", Author::Program),
            ("int java.lang.String.hashCode()", "java.lang.String.hashCode", Author::Library),
            ("StubRoutines (1)", "StubRoutines (1)", Author::Library),
            ("Interpreter", "Interpreter", Author::Interpreter),
            ("query_7", "query_7", Author::Program),
        ] {
            let function = parse(raw);
            assert_eq!((function.frame.readable().as_str(), function.author), (name, author));
        }
    }

    #[test]
    fn tiers_of_a_function_are_one_function_and_overloads_are_two() {
        let identity = |raw| parse(raw).frame.identity();
        assert_eq!(identity("JS:*stir /a.js:1:17"), identity("JS:^stir /a.js:1:17"));
        assert_ne!(identity("void A.stir(int)"), identity("void A.stir(long)"));
    }
}
