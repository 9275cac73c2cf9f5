//! The perf map format: a line `START SIZE NAME` for each function, with hexadecimal numbers.

use super::{CHUNK_SIZE, CodeEvent, SymbolChunk, loaded};

/// Parses the whole lines at the start of `bytes`.
pub fn parse(bytes: &[u8]) -> SymbolChunk {
    let Some(last_newline) = memchr::memrchr(b'\n', bytes) else {
        let is_damaged = bytes.len() == CHUNK_SIZE;
        return SymbolChunk { events: Vec::new(), end: if is_damaged { CHUNK_SIZE as u64 } else { 0 }, is_damaged };
    };
    let lines = bytes[..last_newline].split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
    let parsed: Vec<_> = lines.map(parse_line).collect();
    let is_damaged = parsed.contains(&None);
    SymbolChunk { events: parsed.into_iter().flatten().collect(), end: last_newline as u64 + 1, is_damaged }
}

fn parse_line(line: &[u8]) -> Option<CodeEvent> {
    let (start, rest) = take_number(line)?;
    let (size, name) = take_number(rest)?;
    loaded(start, size, name)
}

/// Splits the first word off `text`, as a number.
fn take_number(text: &[u8]) -> Option<(u64, &[u8])> {
    let text = text.trim_ascii_start();
    let (word, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
    Some((u64::from_str_radix(str::from_utf8(word).ok()?.trim_start_matches("0x"), 16).ok()?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_lines_are_skipped_and_an_unfinished_line_is_left_for_later() {
        let whole = "0x1000 0x20 one two\r\nnonsense\nffffffffffffffff 9 wraps\n2000  8 three\n";
        let chunk = parse(format!("{whole}3000 8 fo").as_bytes());
        assert_eq!(chunk.events, [loaded(0x1000, 0x20, b"one two").unwrap(), loaded(0x2000, 8, b"three").unwrap()]);
        assert_eq!((chunk.end, chunk.is_damaged), (whole.len() as u64, true));
    }
}
