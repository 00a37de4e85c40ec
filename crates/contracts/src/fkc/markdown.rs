//! Finding a bundle's front matter and sections.

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

/// Some text, and the line at which it starts.
pub(super) type Piece<T> = (usize, T);

pub(super) struct FrontMatter<'a> {
    /// The first line of any text that comes before.
    pub stray: Option<usize>,
    pub yaml: Piece<&'a str>,
    pub rest: Piece<&'a str>,
}

pub(super) fn front_matter(text: &str) -> Option<FrontMatter<'_>> {
    let (mut stray, mut start, mut position) = (None, None, 0);
    for (line, number) in text.split_inclusive('\n').zip(1..) {
        let next = position + line.len();
        match (line.trim_end(), start) {
            ("---", Some((first, from))) => {
                let (yaml, rest) = ((first, &text[from..position]), (number + 1, &text[next..]));
                return Some(FrontMatter { stray, yaml, rest });
            }
            ("---", None) => start = Some((number + 1, next)),
            (line, None) if line.starts_with('#') => return None,
            (line, None) if !line.is_empty() => _ = stray.get_or_insert(number),
            _ => {}
        }
        position = next;
    }
    None
}

#[derive(Default)]
pub(super) struct Section<'a> {
    /// Its line. What comes before the first heading has none.
    pub heading: Option<usize>,
    /// The first line of prose.
    pub prose: Option<Piece<&'a str>>,
    pub blocks: Vec<Piece<String>>,
}

pub(super) fn sections((mut line, text): Piece<&str>) -> Vec<Section<'_>> {
    let (mut sections, mut section) = (Vec::new(), Section::default());
    let (mut counted, mut in_block) = (0, false);
    for (event, place) in Parser::new(text).into_offset_iter() {
        if place.start > counted {
            line += text[counted..place.start].matches('\n').count();
            counted = place.start;
        }
        let (at_margin, source) = (place.start == 0 || text[..place.start].ends_with('\n'), &text[place]);
        match event {
            Event::Start(Tag::Heading { .. }) if at_margin && source.starts_with("## ") => {
                sections.push(std::mem::replace(
                    &mut section,
                    Section { heading: Some(line), ..Section::default() },
                ));
            }
            Event::Start(Tag::Paragraph) => {
                section.prose.get_or_insert((line, source.lines().next().unwrap_or_default().trim()));
            }
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) if info.eq_ignore_ascii_case("fkc") => {
                section.blocks.push((line + 1, String::new()));
                in_block = true;
            }
            Event::Text(text) if in_block => {
                section.blocks.last_mut().into_iter().for_each(|block| block.1 += &text)
            }
            Event::End(TagEnd::CodeBlock) => in_block = false,
            _ => {}
        }
    }
    sections.push(section);
    sections
}
