//! A certificate's subject as Java writes it under RFC 2253, since Kafka's ACLs hold that text.

use super::certificate::Der;

const COMMON_NAME: &str = "2.5.4.3";
const KEYWORDS: [(&str, &str); 9] = [
    (COMMON_NAME, "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

/// `None` if the name is malformed.
pub fn rfc_2253(name: Der<'_>) -> Option<String> {
    let level = |level| Some(all_parts(level)?.into_iter().map(attribute).collect::<Option<Vec<_>>>()?.join("+"));
    Some(all_parts(name)?.into_iter().rev().map(level).collect::<Option<Vec<_>>>()?.join(","))
}

/// The most specific one.
pub fn common_name(name: Der<'_>) -> Option<String> {
    let attributes = name.parts().flat_map(Der::parts).filter_map(id_and_value);
    text(attributes.filter(|(id, _)| id == COMMON_NAME).last()?.1)
}

/// A name cut short could be somebody else's.
fn all_parts(value: Der<'_>) -> Option<Vec<Der<'_>>> {
    let parts: Vec<_> = value.parts().collect();
    (parts.iter().map(|part| part.whole.len()).sum::<usize>() == value.content.len()).then_some(parts)
}

fn attribute(attribute: Der<'_>) -> Option<String> {
    let (id, value) = id_and_value(attribute)?;
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == id).map(|(_, keyword)| *keyword);
    let hex = || value.whole.iter().fold("#".to_owned(), |hex, byte| hex + &format!("{byte:02x}"));
    let shown = keyword.and_then(|_| text(value)).map_or_else(hex, |text| escape(&text));
    Some(format!("{}={shown}", keyword.unwrap_or(&id)))
}

fn id_and_value(attribute: Der<'_>) -> Option<(String, Der<'_>)> {
    let [id, value] = all_parts(attribute)?[..] else { return None };
    let number = |digits: &[u8]| {
        digits.iter().try_fold(0u128, |sum, digit| Some(sum.checked_mul(128)? + u128::from(digit & 0x7f)))
    };
    let mut numbers = id.content.split_inclusive(|digit| digit & 0x80 == 0).map(number);
    let both = numbers.next()??;
    let first = (both / 40).min(2);
    let start = format!("{first}.{}", both - 40 * first);
    Some((numbers.try_fold(start, |dotted, number| Some(format!("{dotted}.{}", number?)))?, value))
}

fn text(value: Der<'_>) -> Option<String> {
    const UTF8: u8 = 0x0c;
    const PRINTABLE: u8 = 0x13;
    const TELETEX: u8 = 0x14;
    const ASCII: u8 = 0x16;
    const UTF16: u8 = 0x1e;
    match (value.tag, value.content.as_chunks()) {
        (UTF8 | PRINTABLE | ASCII, _) => String::from_utf8(value.content.to_vec()).ok(),
        (TELETEX, _) => Some(value.content.iter().copied().map(char::from).collect()),
        (UTF16, (pairs, [])) => {
            char::decode_utf16(pairs.iter().copied().map(u16::from_be_bytes)).map(Result::ok).collect()
        }
        _ => None,
    }
}

fn escape(text: &str) -> String {
    const BLANKS: [char; 2] = [' ', '\r'];
    let inner = text.len() - text.trim_start_matches(BLANKS).len()..text.trim_end_matches(BLANKS).len();
    let escaped = text.char_indices().map(|(at, letter)| match letter {
        '\0' => r"\00".to_owned(),
        _ if r#",=+<>#;"\"#.contains(letter) || !inner.contains(&at) => format!(r"\{letter}"),
        _ => letter.to_string(),
    });
    escaped.collect()
}
