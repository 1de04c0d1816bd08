//! Patterns. `\d`, `\w`, `\s` and `\b` mean ASCII only, so that a full-width digit does not pass for a digit.

use std::convert::Infallible;
use std::ops::Range;

use regex::bytes::Regex;
use regex_syntax::ast::{self, AssertionKind, Ast, ClassPerl, ClassPerlKind, ClassSetItem};

use crate::{Code, Result};

pub(super) fn compile(pattern: &str) -> Result<Regex> {
    let invalid = |why: String| Code::Invalid.error(format!("the pattern is not valid: {why}"));
    if pattern.contains('\u{8}') {
        return Err(invalid(r"between double quotes \b is a backspace; use single quotes, or write \\b".into()));
    }
    let ast = ast::parse::Parser::new().parse(pattern).map_err(|error| invalid(error.kind().to_string()))?;
    let Ok(changes) = ast::visit(&ast, ToAscii(Vec::new()));
    let mut ascii = pattern.to_owned();
    for (place, text) in changes.into_iter().rev() {
        ascii.replace_range(place, &text);
    }
    Regex::new(&ascii).map_err(|error| invalid(error.to_string().lines().last().unwrap_or_default().to_owned()))
}

/// Collects what to write in place of what, from left to right.
struct ToAscii(Vec<(Range<usize>, String)>);

impl ToAscii {
    fn change(&mut self, span: ast::Span, text: String) {
        self.0.push((span.start.offset..span.end.offset, text));
    }

    fn class(&mut self, class: &ClassPerl) {
        let name = match class.kind {
            ClassPerlKind::Digit => "digit",
            ClassPerlKind::Space => "space",
            ClassPerlKind::Word => "word",
        };
        self.change(class.span, format!("[{}[:{name}:]]", if class.negated { "^" } else { "" }));
    }
}

impl ast::Visitor for ToAscii {
    type Output = Vec<(Range<usize>, String)>;
    type Err = Infallible;

    fn finish(self) -> Result<Self::Output, Infallible> {
        Ok(self.0)
    }

    fn visit_pre(&mut self, ast: &Ast) -> Result<(), Infallible> {
        match ast {
            Ast::ClassPerl(class) => self.class(class),
            Ast::Assertion(it) if it.kind == AssertionKind::WordBoundary => self.change(it.span, r"(?-u:\b)".into()),
            Ast::Assertion(it) if it.kind == AssertionKind::NotWordBoundary => self.change(it.span, r"(?-u:\B)".into()),
            _ => {}
        }
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), Infallible> {
        if let ClassSetItem::Perl(class) = item {
            self.class(class);
        }
        Ok(())
    }
}
