//! A report as text for people, and as a file for `sysctl.d`.

use crate::boot::OWN_FILE;
use crate::report::{Finding, Report, Status};
use crate::text::{joined, printable};

const WIDTH: usize = 100;
const INDENT: &str = "           ";

impl Report {
    /// Grouped by topic. A check that asks for nothing takes one line.
    pub fn text(&self, colour: bool) -> String {
        let paint = |style: &str, text: String| if colour { format!("\x1b[{style}m{text}\x1b[0m") } else { text };
        let mut out = String::new();
        for section in self.checks.chunk_by(|left, right| (left.group, &left.path) == (right.group, &right.path)) {
            let Finding { group, path, .. } = &section[0];
            let title = path.as_ref().map_or(group.to_string(), |path| format!("{group} {}", printable(path)));
            out += &format!("{}\n", paint("1", title));
            for finding in section {
                let status = paint(style(finding.status), format!("{:<8}", finding.status));
                out += &format!("  {status} {:<29} {}\n", finding.id, printable(&finding.found));
                out += &details(finding);
            }
            out.push('\n');
        }
        let counts = [Status::Fail, Status::Warn, Status::Info, Status::Unknown, Status::Pass, Status::Skip]
            .map(|status| format!("{} {status}", self.checks.iter().filter(|check| check.status == status).count()));
        out += &format!("{}\n", joined(counts, ", "));
        if self.checks.iter().any(|finding| !finding.settings.is_empty()) {
            out += &format!("To keep sysctl fixes after a reboot, add the output of --emit-sysctl to {OWN_FILE}.\n");
        }
        out
    }

    /// Only what needs changing. Comments take whole lines, as `sysctl.d` has no other kind.
    pub fn sysctl_file(&self) -> String {
        let mut out = format!("# Add this to {OWN_FILE}, then run: sysctl --system\n");
        let settings = self.checks.iter().flat_map(|finding| finding.settings.iter().map(move |one| (finding, one)));
        for (finding, setting) in settings {
            out.push('\n');
            let reason = format!("Found {}. {}", finding.found, finding.why);
            for comment in [&reason].into_iter().chain(&setting.cautions) {
                out += &wrap(comment, "# ", "# ");
            }
            out += &format!("{} = {}\n", setting.key, setting.value);
        }
        if self.checks.iter().all(|finding| finding.settings.is_empty()) {
            out += "# No sysctl that could be read needs changing.\n";
        }
        let unread = self.checks.iter().filter(|finding| finding.is_sysctl && finding.status == Status::Unknown);
        let unread = joined(unread.map(|finding| finding.id), ", ");
        if !unread.is_empty() {
            out.push('\n');
            out += &wrap(&format!("Left out, as they could not be judged: {unread}."), "# ", "# ");
        }
        out
    }
}

fn style(status: Status) -> &'static str {
    match status {
        Status::Pass => "32",
        Status::Info => "36",
        Status::Warn => "1;33",
        Status::Fail => "1;31",
        Status::Unknown => "35",
        Status::Skip => "2",
    }
}

fn details(finding: &Finding) -> String {
    if matches!(finding.status, Status::Pass | Status::Skip) {
        return String::new();
    }
    let mut out = format!("{INDENT}wanted: {}\n", printable(&finding.wanted));
    if finding.status != Status::Unknown {
        out += &wrap(finding.why, &format!("{INDENT}why:    "), &format!("{INDENT}        "));
    }
    if !finding.fix.is_empty() {
        // Never wrapped, so that a command can be copied.
        out += &format!("{INDENT}fix:    {}\n", printable(&finding.fix));
    }
    out
}

fn wrap(text: &str, first_prefix: &str, later_prefix: &str) -> String {
    let mut out = String::new();
    let mut line = first_prefix.to_owned();
    for (index, word) in printable(text).split_whitespace().enumerate() {
        if index > 0 && line.len() + word.len() >= WIDTH {
            out += &format!("{line}\n");
            line = later_prefix.to_owned();
        } else if index > 0 {
            line.push(' ');
        }
        line += word;
    }
    out + &line + "\n"
}
