//! Formatting that the subcommands share.

use std::io::{self, Write};

use blockquant_model::{Report, Totals};

/// Escapes control characters, so that text from a file cannot steer the terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() { shown.extend(character.escape_default()) } else { shown.push(character) }
    }
    shown
}

pub fn size(bytes: u64) -> String {
    indicatif::BinaryBytes(bytes).to_string()
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

/// A dash stands for what is not known.
pub fn scientific(value: Option<f64>) -> String {
    value.map_or("-".into(), |value| if value == 0.0 { "0".into() } else { format!("{value:.1e}") })
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn json(out: &mut impl Write, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(WithoutControls(&mut *out), value)?;
    writeln!(out)
}

/// JSON allows the control characters from DEL on as they are, and some terminals obey those.
struct WithoutControls<W>(W);

impl<W: Write> Write for WithoutControls<W> {
    /// serde_json writes whole characters.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut done = 0;
        for (place, &byte) in bytes.iter().enumerate() {
            let start = match byte {
                0x7f => place,
                0x80..=0x9f if bytes[..place].ends_with(&[0xc2]) => place - 1,
                _ => continue,
            };
            self.0.write_all(&bytes[done..start]).and_then(|()| write!(self.0, "\\u{byte:04x}"))?;
            done = place + 1;
        }
        self.0.write_all(&bytes[done..]).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Writes aligned columns. A heading that starts with `>` is aligned to the right.
pub fn table(
    out: &mut impl Write,
    headings: impl IntoIterator<Item: AsRef<str>>,
    rows: impl Iterator<Item: AsRef<[String]>>,
) -> io::Result<()> {
    /// One long cell does not widen every row.
    const WIDEST: usize = 64;
    let headings = Vec::from_iter(headings.into_iter().map(|heading| heading.as_ref().to_owned()));
    let mut lines =
        vec![Vec::from_iter(headings.iter().map(|heading| printable(heading.trim_start_matches('>'))))];
    lines.extend(rows.map(|row| row.as_ref().iter().map(|cell| printable(cell)).collect()));
    let widths =
        Vec::from_iter((0..headings.len()).map(|column| {
            lines.iter().map(|row| row[column].chars().count().min(WIDEST)).max().unwrap_or(0)
        }));
    for row in lines {
        let cells = row.iter().zip(&widths).zip(&headings).map(|((cell, &width), heading)| {
            if heading.starts_with('>') { format!("{cell:>width$}") } else { format!("{cell:width$}") }
        });
        writeln!(out, "{}", Vec::from_iter(cells).join("  ").trim_end())?;
    }
    Ok(())
}

pub fn breakdown(out: &mut impl Write, totals: &Totals) -> io::Result<()> {
    let rows = totals.types.iter().map(|total| {
        let share = percent(total.bytes, totals.tensor_bytes);
        [total.kind.clone(), total.tensors.to_string(), total.weights.to_string(), size(total.bytes), share]
    });
    table(out, ["type", ">tensors", ">weights", ">size", ">share"], rows)
}

pub fn notes(out: &mut impl Write, notes: &[String]) -> io::Result<()> {
    notes.iter().try_for_each(|note| writeln!(out, "Note: {}", printable(note)))
}

/// The line that names a report's outputs, which are called `several` if there is more than one.
pub fn written(out: &mut impl Write, verb: &str, report: &Report, several: &str) -> io::Result<()> {
    let files = match &report.outputs[..] {
        [first, _, ..] => format!("{} {several} from {}", report.outputs.len(), printable(first)),
        only => printable(&only.concat()),
    };
    let (from, to, bits) =
        (size(report.input_bytes), size(report.output_bytes), report.totals.bits_per_weight);
    writeln!(out, "{verb} {files}: {}, {to} from {from}, {bits:.2} bits per weight", report.preset)
}

/// Three digits, or more before the point.
pub fn number(value: f64) -> String {
    format!("{value:.*}", [100.0, 10.0].iter().filter(|&&bound| value < bound).count())
}
