//! The flags that say how a text file is spelled, where the file itself cannot.

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, TimeUnit, validate_decimal_precision_and_scale};
use encoding_rs::Encoding;

/// How to read CSV and JSON.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Reading CSV and JSON")]
pub struct TextOptions {
    /// The type of a new column: string, boolean, int, long, float, double, decimal(P,S), date, timestamp,
    /// local-timestamp or binary [default: inferred from every value]
    #[arg(long, value_name = "COL=TYPE", value_parser = column_type)]
    pub(super) column_type: Vec<(String, DataType)>,

    /// The character between CSV values, or "tab" [default: one of , ; | and tab, from the header]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    pub(super) delimiter: Option<u8>,

    /// The line of the CSV header [default: the line that names the key]
    #[arg(long, value_name = "N")]
    pub(super) header_line: Option<usize>,

    /// Column names for a CSV file with no header, or in place of those on --header-line
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    pub(super) header: Vec<String>,

    /// Drop the spaces around CSV text that is not in quotes
    #[arg(long)]
    pub(super) trim: bool,

    /// Take the quotes in CSV as text, not as enclosing a value
    #[arg(long)]
    pub(super) no_quotes: bool,

    /// A value that stands for null, such as NA; may be repeated [default: an empty CSV cell]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub(super) null: Vec<String>,

    /// Read numbers as 1,234.5 (point) or as 1.234,5 (comma) [default: only 1234.5]
    #[arg(long, value_enum, value_name = "MARK")]
    pub(super) decimal_mark: Option<DecimalMark>,

    /// Read 01/02/2024 as 1 February (dmy) or as January 2 (mdy)
    #[arg(long, value_enum, value_name = "ORDER")]
    pub(super) date_order: Option<DateOrder>,

    /// The zone of times that give none, such as Europe/Paris or +05:30 [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    pub(super) timezone: Option<Tz>,

    /// The text's encoding, such as windows-1252 [default: UTF-8, or as its byte-order mark says]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    pub(super) encoding: Option<&'static Encoding>,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
pub enum DecimalMark {
    #[value(alias = ".")]
    Point,
    #[value(alias = ",")]
    Comma,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
pub enum DateOrder {
    Dmy,
    Mdy,
}

/// Hudi's timestamp: an instant, or with `zoned` false a time on a wall clock.
pub(super) fn timestamp_type(zoned: bool) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, zoned.then(|| "UTC".into()))
}

fn column_type(argument: &str) -> Result<(String, DataType), String> {
    let (column, name) = argument.rsplit_once('=').ok_or("expected COL=TYPE, as in zip=string")?;
    let data_type = match name.trim().to_ascii_lowercase().as_str() {
        "string" | "text" => DataType::Utf8,
        "boolean" => DataType::Boolean,
        "int" => DataType::Int32,
        "long" | "bigint" => DataType::Int64,
        "float" => DataType::Float32,
        "double" => DataType::Float64,
        "date" => DataType::Date32,
        "timestamp" => timestamp_type(true),
        "local-timestamp" => timestamp_type(false),
        "binary" => DataType::Binary,
        other => decimal_type(other).ok_or(format!("{other} is not a type; see --help"))?,
    };
    Ok((column.to_owned(), data_type))
}

fn decimal_type(name: &str) -> Option<DataType> {
    let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
    let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
    validate_decimal_precision_and_scale::<arrow::datatypes::Decimal128Type>(precision, scale).ok()?;
    Some(DataType::Decimal128(precision, scale))
}

fn delimiter(argument: &str) -> Result<u8, &'static str> {
    match argument.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("expected one ASCII character, or \"tab\""),
    }
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("expected a name such as windows-1252 or shift_jis")
}
