//! Headers, numbers and text as spreadsheets write them.

use csv::{Position, ReaderBuilder, StringRecord, StringRecordsIntoIter, Trim};

use crate::error::{Result, ensure, invalid};

pub(super) const REQUIRED: [&str; 4] = ["id", "lower", "upper", "size"];

/// The rows that may stand above the header.
const TITLE_ROW_LIMIT: u64 = 100;

/// A spreadsheet takes a cell that starts with one of these for a formula, unless an apostrophe comes first.
const FORMULA_SIGNS: [char; 4] = ['=', '+', '-', '@'];

pub(super) struct Columns {
    pub id: usize,
    pub lower: usize,
    pub upper: usize,
    pub size: usize,
    pub alignment: Option<usize>,
    pub is_comma_separated: bool,
    width: usize,
}

impl Columns {
    /// Finds the header, whose names settle the separator. Also gives the records after it.
    pub fn find(text: &str) -> Result<(Self, StringRecordsIntoIter<&[u8]>)> {
        let mut fewest_missing = REQUIRED.to_vec();
        for separator in *b",;\t|" {
            let mut reader = ReaderBuilder::new();
            reader.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
            let mut records = reader.from_reader(text.as_bytes()).into_records();
            while let Some(Ok(header)) =
                records.next().filter(|_| records.reader().position().record() <= TITLE_ROW_LIMIT + 1)
            {
                let named = |name: &str| -> Vec<_> {
                    (0..header.len()).filter(|&at| header[at].eq_ignore_ascii_case(name)).collect()
                };
                let missing: Vec<_> = REQUIRED.into_iter().filter(|name| named(name).is_empty()).collect();
                if missing.is_empty() {
                    for name in REQUIRED.into_iter().chain(["alignment"]) {
                        ensure!(named(name).len() < 2, "two columns are named {name:?}");
                    }
                    let [id, lower, upper, size] = REQUIRED.map(|name| named(name)[0]);
                    let alignment = named("alignment").pop();
                    let is_comma_separated = separator == b',';
                    let columns =
                        Self { id, lower, upper, size, alignment, is_comma_separated, width: header.len() };
                    return Ok((columns, records));
                }
                fewest_missing = std::cmp::min_by_key(fewest_missing, missing, Vec::len);
            }
        }
        Err(invalid!(
            "no row names the columns id, lower, upper and size; the closest lacks {}",
            fewest_missing.join(", ")
        ))
    }

    /// An unquoted separator in a cell would shift the others.
    pub fn check_width(&self, record: &StringRecord) -> Result<()> {
        ensure!(
            record.iter().skip(self.width).all(str::is_empty),
            "it has {} cells, and the header has {}",
            record.len(),
            self.width
        );
        Ok(())
    }
}

fn start_of(record: &StringRecord) -> usize {
    record.position().map_or(0, |position| position.byte() as usize)
}

/// The reader's own count stops before the line ends that lead up to a record.
pub(super) fn line_of(text: &str, record: &StringRecord) -> usize {
    let (bytes, start) = (text.as_bytes(), start_of(record));
    let leading = bytes[start..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
    let lines = |end| bytes[..start + leading].split(|&byte| byte == end).count();
    lines(b'\n').max(lines(b'\r'))
}

/// A quote that is never closed would take all later rows for one cell.
pub(super) fn check_quotes(text: &str, record: &StringRecord, end: &Position) -> Result<()> {
    let quotes = text.as_bytes()[start_of(record)..end.byte() as usize].iter().filter(|&&byte| byte == b'"');
    let spans_lines = record.iter().any(|cell| cell.contains(['\r', '\n']));
    ensure!(!spans_lines || quotes.count().is_multiple_of(2), "a quote is never closed");
    Ok(())
}

/// Takes digits in groups, and a fraction of zeros. A file with commas between its cells has points in its numbers.
pub(super) fn parse_integer(cell: &str, has_decimal_points: bool) -> Result<i64> {
    ensure!(!cell.is_empty(), "the cell is empty");
    let (sign, unsigned) =
        cell.strip_prefix(['-', '−']).map_or(("", cell.trim_start_matches('+')), |rest| ("-", rest));
    let is_rounded = cell.contains(['e', 'E']) && cell.replace(',', ".").parse::<f64>().is_ok();
    ensure!(
        !is_rounded,
        "{cell:?} may have been rounded; format the column as whole numbers, and save it again"
    );

    let is_mark = |c: char| matches!(c, ',' | '.' | '\'' | '’' | '_') || c.is_whitespace();
    let ungrouped = |text: &str| {
        let (groups, mut marks) = (text.split(is_mark).collect::<Vec<_>>(), text.matches(is_mark));
        let is_even = marks.next().is_none_or(|first| {
            let is_fraction = first == "." && has_decimal_points && groups.len() == 2 && groups[1] != "000";
            let is_grouping = marks.all(|mark| mark == first) && !is_fraction;
            let inner_are_short =
                groups[1..groups.len() - 1].iter().all(|group| (2..=3).contains(&group.len()));
            is_grouping
                && (1..=3).contains(&groups[0].len())
                && !text.starts_with('0')
                && inner_are_short
                && groups[groups.len() - 1].len() == 3
        });
        let digits = groups.concat();
        (is_even && digits.bytes().all(|byte| byte.is_ascii_digit()))
            .then(|| format!("{sign}{digits}").parse::<i64>().ok())
            .flatten()
    };
    let without_fraction = unsigned.rfind(['.', ',']).and_then(|at| {
        let (whole, mark, fraction) = (&unsigned[..at], &unsigned[at..=at], &unsigned[at + 1..]);
        let is_grouping = whole.contains(mark) || (mark == "," && has_decimal_points && fraction.len() == 3);
        (!is_grouping && fraction.bytes().all(|byte| byte == b'0')).then(|| ungrouped(whole)).flatten()
    });
    match (ungrouped(unsigned), without_fraction) {
        (Some(large), Some(small)) => {
            Err(invalid!("{cell:?} could be {small} or {large}; write it with digits alone"))
        }
        (large, small) => {
            large.or(small).ok_or_else(|| invalid!("{cell:?} is not a whole number below 2^63"))
        }
    }
}

fn is_formula(text: &str) -> bool {
    text.trim_start_matches('\'').starts_with(FORMULA_SIGNS) && text.parse::<f64>().is_err()
}

pub(super) fn escape_formula(id: &str) -> String {
    if is_formula(id) { format!("'{id}") } else { id.to_owned() }
}

pub(super) fn unescape_formula(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|id| is_formula(id)).unwrap_or(cell)
}

#[test]
fn numbers_are_read_as_they_are_meant_or_refused() {
    for cell in [
        "1048576",
        "+1048576",
        "1,048,576",
        "1.048.576",
        "1 048 576",
        "1\u{a0}048\u{a0}576",
        "1'048'576",
        "10,48,576",
        "1048576.0",
        "1048576,00",
        "1,048,576.00",
        "1.048.576,0",
    ] {
        assert_eq!(
            [true, false].map(|points| parse_integer(cell, points).ok()),
            [Some(1 << 20); 2],
            "{cell}"
        );
    }
    let read = |cell| [true, false].map(|points| parse_integer(cell, points).ok());
    assert_eq!(
        ["1,000", "1.000", "1.024", "-7", "0.000"].map(read),
        [[Some(1000), None], [None; 2], [None, Some(1024)], [Some(-7); 2], [Some(0); 2]]
    );
    for cell in [
        "",
        "-",
        ".",
        "1.5",
        "12,34",
        "1e6",
        "1,57E+10",
        "0x10",
        "1 KB",
        "--1",
        "1,024.5",
        "9223372036854775808",
    ] {
        assert_eq!(read(cell), [None; 2], "{cell}");
    }
}
