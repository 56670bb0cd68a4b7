//! The formats of output: aligned tables, as kubectl prints them, and JSON.

use std::io::{self, Write};

use serde::Serialize;
use tabwriter::TabWriter;

use crate::text::terminal::printable;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum TableFormat {
    Text,
    Wide,
    Json,
}

pub fn write_json(mut out: impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut out, value)?;
    writeln!(out)
}

pub fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// A cell under its column's title, and whether that column is shown.
pub type Cell = (&'static str, bool, String);

/// An empty cell becomes `-`, so that each row has as many words.
pub fn write_table<const N: usize>(
    mut out: impl Write,
    rows: impl Iterator<Item = [Cell; N]>,
) -> io::Result<()> {
    let mut table = TabWriter::new(&mut out).padding(3);
    for (at, row) in rows.enumerate() {
        let shown = || row.iter().filter(|(_, is_shown, _)| *is_shown);
        if at == 0 {
            writeln!(table, "{}", Vec::from_iter(shown().map(|(title, ..)| *title)).join("\t"))?;
        }
        let cells = shown().map(|(.., cell)| printable(if cell.is_empty() { "-" } else { cell }));
        writeln!(table, "{}", Vec::from_iter(cells).join("\t"))?;
    }
    table.flush()?;
    // So that a note on stderr follows the table.
    out.flush()
}
