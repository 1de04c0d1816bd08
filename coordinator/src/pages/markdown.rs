//! The report as GitHub-flavoured Markdown. Users' text goes in code spans, where nothing links, mentions or marks up.

use super::view::{Outcome, View};

pub(super) fn render(view: &View) -> String {
    let figures: Vec<_> = view.figures.iter().map(|(name, figure)| format!("{name}: **{figure}**")).collect();
    let mut blocks = vec![
        format!("# rowcall: {}", view.verdict),
        view.meaning.clone(),
        figures.join(" · "),
        format!("Job {}, {}", code(&view.job), view.times),
        list(view.databases.iter().map(|(label, url)| format!("{}: {}", code(label), code(url)))),
    ];
    if !view.limits.is_empty() {
        blocks.push("## Limits of this result".into());
        blocks.push(list(view.limits.iter().map(|(name, items)| format!("{name}: {}", codes(items)))));
    }
    if !view.results.is_empty() {
        let (initial, lane) = view.kind.lane().split_at(1);
        let header = format!(
            "| Table | {}{lane} | Verdict | Found | Rows | Read |\n{}|\n",
            initial.to_uppercase(),
            "| --- ".repeat(6)
        );
        let rows: Vec<_> = view.grid().flatten().map(row).collect();
        blocks.extend(["## Tables".into(), header + &rows.join("\n")]);
    }
    for outcome in view.findings().into_iter().filter(|it| !it.structure.is_empty() || !it.columns.is_empty()) {
        let columns = outcome.columns.iter().map(|it| format!("rows in which {} changed: {}", code(&it.name), it.rows));
        let more = (outcome.more_columns > 0).then(|| format!("further changed columns: {}", outcome.more_columns));
        blocks.push(format!("### {} in {}", code(&outcome.table), code(&outcome.target)));
        blocks.push(list(outcome.structure.iter().map(|note| code(note)).chain(columns).chain(more)));
    }
    if !view.hints.is_empty() {
        blocks.extend(["## Hints".into(), list(view.hints.iter().map(|hint| code(hint)))]);
    }
    blocks.join("\n\n") + "\n"
}

fn row(outcome: &Outcome) -> String {
    let Outcome { table, target, verdict, found, rows, read, .. } = outcome;
    let stress = if outcome.differs || outcome.incomplete { "**" } else { "" };
    format!("| {} | {} | {stress}{verdict}{stress} | {found} | {rows} | {read} |", cell(table), cell(target))
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.map(|item| format!("- {item}")).collect::<Vec<_>>().join("\n")
}

fn codes(texts: &[String]) -> String {
    texts.iter().map(|text| code(text)).collect::<Vec<_>>().join(", ")
}

/// The fence is longer than any run of backticks within.
fn code(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let (fence, pad) = ("`".repeat(longest + 1), if longest > 0 || text.is_empty() { " " } else { "" });
    format!("{fence}{pad}{text}{pad}{fence}")
}

/// A pipe ends a cell even within a code span, and to some parsers a backslash before ours would undo it.
fn cell(text: &str) -> String {
    if text.contains('|') { code(&text.replace('\\', r"\\").replace('|', r"\|")) } else { code(text) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_ends_its_code_span_or_its_cell() {
        assert_eq!(code("`a``<b>"), "``` `a``<b> ```");
        assert_eq!(cell(r"a|b\|c"), r"`a\|b\\\|c`");
    }
}
