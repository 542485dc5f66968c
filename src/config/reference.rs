//! Writes the tables of `docs/settings.md`, and fails while the page is stale.

use std::fs;

use super::setting::{Setting, Status};
use super::table::{GROUP, IDLE, IGNORED, SECTIONS, TOPIC};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md");
const MARK: &str =
    "<!-- The rest is generated from src/config/table: UPDATE_DOCS=1 cargo test --lib settings_page -->\n";

fn code<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

fn broker_forms(setting: &Setting) -> String {
    code(setting.synonyms.iter().map(|synonym| synonym.name))
}

fn cells(setting: &Setting) -> String {
    let default = match setting.default {
        None | Some("") => "none".into(),
        Some("9223372036854775807" | "2147483647" | "1.7976931348623157E308") => "no limit".into(),
        Some(default) => format!("`{default}`"),
    };
    let meaning = setting.meaning.replace("__consumer_offsets", "`__consumer_offsets`");
    format!("| `{}` | {default} | {} | {meaning} |", setting.name, setting.kind)
}

fn tables() -> String {
    let mut page = String::from("\n## Broker settings\n");
    for (title, rows) in SECTIONS {
        page += &format!("\n### {title}\n\n| Setting | Default | Values | Meaning |\n|---|---|---|---|\n");
        page.extend(rows.iter().map(|setting| cells(setting) + "\n"));
    }
    page += "\n## Topic settings\n\n| Setting | Default | Values | Meaning | Broker default |\n|---|---|---|---|---|\n";
    let (honoured, idle): (Vec<&Setting>, _) = TOPIC.iter().partition(|setting| setting.status == Status::Honoured);
    page.extend(honoured.iter().map(|setting| format!("{} {} |\n", cells(setting), broker_forms(setting))));
    page += "\n## Group settings\n\n| Setting | Meaning | Broker default | Bounds |\n|---|---|---|---|\n";
    page.extend(
        GROUP.iter().map(|s| {
            format!("| `{}` | {} | `{}` | `{}`, `{}` |\n", s.own.name, s.own.meaning, s.default, s.min, s.max)
        }),
    );

    page +=
        "\n## Settings without effect\n\nThese topic settings are validated, stored and described, and do nothing.\n\n";
    page += "| Setting | Broker default | Why |\n|---|---|---|\n";
    page.extend(idle.iter().map(|s| format!("| `{}` | {} | {} |\n", s.name, broker_forms(s), s.meaning)));
    page += "\nSo are these broker settings, which can also change while the broker runs. The log notes each change.\n\n| Why | Settings |\n|---|---|\n";
    for alike in IDLE.chunk_by(|a, b| a.meaning == b.meaning) {
        page += &format!("| {} | {} |\n", alike[0].meaning, code(alike.iter().map(|setting| setting.name)));
    }
    page += "\nThese broker settings are known by name. Their values are not checked, apart from those named at the top that stop the start.\n\n| Why | Settings |\n|---|---|\n";
    for group in IGNORED {
        let families: Vec<String> = group.prefixes.iter().map(|prefix| format!("{prefix}*")).collect();
        let names = group.names().map(|name| -> &str { name }).chain(families.iter().map(String::as_str));
        page += &format!("| {} | {} |\n", group.meaning(), code(names));
    }
    page
}

#[test]
fn the_settings_page_matches_the_table() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (introduction, _) = page.split_once(MARK).expect("docs/settings.md has lost the comment that marks its tables");
    let wanted = format!("{introduction}{MARK}{}", tables());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, &wanted).unwrap();
    }
    let fresh = fs::read_to_string(PAGE).unwrap() == wanted;
    assert!(fresh, "docs/settings.md is stale; run: UPDATE_DOCS=1 cargo test --lib settings_page");
}
