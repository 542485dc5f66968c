//! Reads a Java properties file, however an editor saved it.

use java_properties::{LineContent, PropertiesIter};

const BYTE_ORDER_MARK: char = '\u{feff}';

/// The file's names and values in order, or why it cannot be read.
pub(super) fn parse(bytes: &[u8]) -> Result<Vec<(String, String)>, String> {
    // Files that were joined have marks in the middle, and text pasted from a web page has non-breaking spaces.
    let text = decode(bytes)?.replace(BYTE_ORDER_MARK, "").replace('\u{a0}', " ");
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if text.contains('\0') {
        return Err("it is not text; save it as UTF-8".into());
    }
    // The mark tells the parser that this is UTF-8. Without the last newline it would drop a line that ends in `\`.
    let input = format!("{BYTE_ORDER_MARK}{text}\n");
    let lines: Vec<&str> = text.lines().collect();
    let mut pairs = Vec::new();
    for line in PropertiesIter::new(input.as_bytes()) {
        match line.map(|line| line.consume_content()) {
            Ok(LineContent::KVPair(name, value)) => pairs.push((name, value)),
            Ok(LineContent::Comment(_)) => {}
            Err(error) => {
                let number = error.line_number().unwrap_or(1);
                // The parser reads escapes in comments too, which Java does not: `# C:\users` is fine.
                let line = lines.get(number.saturating_sub(1));
                if !line.is_some_and(|line| line.trim_start().starts_with(['#', '!'])) {
                    return Err(format!("line {number} has a bad \\u escape; write a backslash as \\\\"));
                }
            }
        }
    }
    check_pem(&pairs).map(|()| pairs)
}

/// The lines of a key that has fallen apart would be taken for unknown settings, and printed as their names.
fn check_pem(pairs: &[(String, String)]) -> Result<(), String> {
    let is_cut = |name: &str, value: &str| {
        name.starts_with("-----") || value.matches("-----BEGIN").count() > value.matches("-----END").count()
    };
    match pairs.iter().any(|(name, value)| is_cut(name, value)) {
        true => Err("its PEM text is not one setting's value; end each line but the last with \\".into()),
        false => Ok(()),
    }
}

fn decode(bytes: &[u8]) -> Result<String, String> {
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => {
            let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
            // Line by line, so that one old comment in Latin-1 does not garble a path in UTF-8.
            Ok(bytes.split_inclusive(|&byte| byte == b'\n').map(utf8_or_latin1).collect())
        }
    }
}

fn utf8_or_latin1(line: &[u8]) -> String {
    str::from_utf8(line).map_or_else(|_| line.iter().copied().map(char::from).collect(), str::to_owned)
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, rest) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
    text.ok().filter(|_| rest.is_empty()).ok_or_else(|| "it starts as UTF-16 but is not; save it as UTF-8".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(bytes: &[u8]) -> Vec<String> {
        parse(bytes).unwrap().into_iter().map(|(name, value)| format!("{name}={value}")).collect()
    }

    #[test]
    fn every_separator_and_line_ending_is_read() {
        let text = "a=1\n ! no\n# C:\\users \\\n  b : 2\nc 3\nd=x, \\\n    y\ne\nf=\\u00e9\\";
        for ending in ["\n", "\r\n", "\r"] {
            assert_eq!(pairs(text.replace('\n', ending).as_bytes()), ["a=1", "b=2", "c=3", "d=x, y", "e=", "f=é"]);
        }
    }

    #[test]
    fn every_encoding_gives_the_same_text() {
        let marked = "\u{feff}dir=/données\n";
        let files: [Vec<u8>; 6] = [
            "dir=/données".into(),
            marked.into(),
            b"dir=/donn\xe9es".into(),
            [b"# R\xe9glages\n", "dir=/données".as_bytes()].concat(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ];
        for file in files {
            assert_eq!(pairs(&file), ["dir=/données"]);
        }
    }

    #[test]
    fn a_key_that_has_fallen_apart_is_refused_and_not_shown() {
        let whole = "k=\\\n-----BEGIN PRIVATE KEY-----\\\nhush\\\nhush\\\n-----END PRIVATE KEY-----";
        assert_eq!(pairs(whole.as_bytes()).len(), 1);
        for (at, _) in whole.match_indices('\\') {
            let why = parse([&whole[..at], &whole[at + 1..]].concat().as_bytes()).unwrap_err();
            assert!(why.contains("PEM") && !why.contains("hush"));
        }
    }

    #[test]
    fn what_cannot_be_read_is_explained() {
        assert!(parse(b"a=1\nb=C:\\users").unwrap_err().contains("line 2"));
        assert!(parse(b"a\0=\0b\0").unwrap_err().contains("UTF-8"));
        assert!(parse(b"\xff\xfea").unwrap_err().contains("UTF-16"));
    }
}
