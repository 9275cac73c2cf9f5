//! CPython's table of source positions, `co_linetable`. Each entry begins with a byte that has its highest bit set, and
//! holds the entry's form and how many instructions it covers.

const FIRST_BYTE: u8 = 0x80;
/// The forms from this one on move down by zero, one and two lines.
const FIRST_ONE_LINE_FORM: u8 = 10;
/// These forms hold the change of the line as a number of variable length.
const NO_COLUMNS_FORM: u8 = 13;
const LONG_FORM: u8 = 14;

/// The offset in the bytecode at which each entry starts, with its line. An entry with no position keeps the line of
/// the entry before it.
pub fn parse(table: &[u8], first_line: u32) -> Vec<(u64, u32)> {
    let (mut offset, mut line) = (0, first_line);
    let entries = table.chunk_by(|_, next| next & FIRST_BYTE == 0).map(|entry| {
        line = line.wrapping_add_signed(match entry[0] >> 3 & 15 {
            NO_COLUMNS_FORM | LONG_FORM => signed_number(&entry[1..]),
            form @ FIRST_ONE_LINE_FORM..NO_COLUMNS_FORM => (form - FIRST_ONE_LINE_FORM).into(),
            _ => 0,
        });
        let start = offset;
        offset += 2 * (u64::from(entry[0] & 7) + 1);
        (start, line)
    });
    entries.collect()
}

/// Decodes a number that has 6 bits in each byte, the lowest first, and its sign in the lowest bit.
fn signed_number(bytes: &[u8]) -> i32 {
    const HAS_MORE: u8 = 0x40;
    let len = bytes.iter().position(|byte| byte & HAS_MORE == 0).map_or(0, |last| last + 1);
    let number = bytes[..len].iter().rev().fold(0u32, |number, byte| number << 6 | u32::from(byte & 63));
    if number & 1 == 0 { (number >> 1) as i32 } else { -((number >> 1) as i32) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_moves_the_line() {
        // The same line; two lines down; 40 lines down; no position; 3 lines up, in the long form.
        let table = [0x80, 0, 0xe1, 4, 9, 0xe8, 0x50, 1, 0xf8, 0xf0, 7, 0, 1, 1];
        assert_eq!(parse(&table, 10), [(0, 10), (2, 12), (6, 52), (8, 52), (10, 49)]);
    }
}
