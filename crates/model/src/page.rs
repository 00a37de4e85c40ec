//! A web page in one file, with no script and nothing to fetch.

use std::path::{Path, PathBuf};

use crate::Error;
use crate::text::publish;

/// Makes any text safe within an element or a quoted attribute.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter {
            '&' | '<' | '>' | '"' | '\'' => escaped += &format!("&#{};", u32::from(letter)),
            _ if letter.is_control() => escaped.extend(letter.escape_default()),
            _ => escaped.push(letter),
        }
    }
    escaped
}

/// A table of plain text. A heading that starts with `>` is that of a column of numbers.
pub fn table(headings: &[impl AsRef<str>], rows: impl Iterator<Item: AsRef<[String]>>) -> String {
    let headings = || headings.iter().map(AsRef::as_ref);
    let row = |tag: &str, cells: &[String]| {
        let cells = cells.iter().zip(headings()).map(|(cell, heading)| {
            format!(
                "<{tag}{}>{}</{tag}>",
                if heading.starts_with('>') { " class=number" } else { "" },
                escape(cell)
            )
        });
        format!("<tr>{}</tr>\n", String::from_iter(cells))
    };
    let top = row("th", &Vec::from_iter(headings().map(|heading| heading.trim_start_matches('>').into())));
    format!(
        "<table class=list>{top}{}</table>\n",
        String::from_iter(rows.map(|cells| row("td", cells.as_ref())))
    )
}

/// [Publishes](publish) a page. `title` is plain text, and `body` is HTML.
pub fn write(path: &Path, title: &str, body: &str, inputs: &[PathBuf]) -> Result<(), Error> {
    let (title, style) = (escape(title), include_str!("page.css"));
    let page = format!(
        "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n<meta name=viewport content=\"width=device-width\">\n\
         <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{title}</title>\n<style>\n{style}</style>\n<h1>{title}</h1>\n{body}</html>\n"
    );
    publish(path, page, inputs)
}
