//! What can go wrong in computing a value. The evaluator adds the place in the script.

use crate::limits::MAX_TEXT_BYTES;
use crate::types::Type;

/// The result of an operator, a built-in function or a mapper.
pub(crate) type Computed<T> = Result<T, ValueError>;

/// Why a value could not be computed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ValueError {
    #[error("division by zero")]
    DivisionByZero,
    #[error("this string is longer than {} MiB", MAX_TEXT_BYTES >> 20)]
    TextTooLong,
    #[error("expected `{wanted}`, found `{found:.80}`")]
    WrongType { wanted: Type, found: String },
    #[error("assert failed")]
    Assertion,
    #[error("assert failed: {0}")]
    AssertionWithMessage(String),
    /// Another error, about one named part of a larger whole.
    #[error("{part}: {cause}")]
    Within { part: String, cause: Box<ValueError> },

    #[error("the script needs `-{name}=VALUE` after its name{}", remark("`-", .near, "` was given"))]
    MissingArgument { name: String, near: Option<String> },
    #[error("the format of `args` is not understood from `{0:.30}`")]
    BadArgumentFormat(String),
    #[error("`{word}` is not among: {format}")]
    UnknownArgument { word: String, format: String },
    #[error("`{0}` needs a value")]
    ArgumentWithoutValue(String),
    #[error("the script needs `{key}`; it takes: {format}")]
    RequiredArgument { key: String, format: String },

    #[error("`%{0:.12}` is not a format; write `%%` for a percent sign")]
    BadConversion(String),
    #[error("`%{letter}` cannot show {value}")]
    WrongConversion { letter: char, value: String },
    #[error("there is no argument left for `%{0}`")]
    NoArgumentLeft(char),

    #[error("`{pattern}` is not a regular expression: {cause}")]
    BadPattern { pattern: String, cause: Box<fancy_regex::Error> },
    #[error("the regular expression could not be matched: {0}")]
    MatchAbandoned(Box<fancy_regex::Error>),
    #[error("`{pattern}` does not match `{text:.200}`")]
    NoMatch { pattern: String, text: String },
    #[error("the pattern has no group {0}")]
    NoSuchGroup(usize),
    #[error("`$` must be followed by a group's number or `{{name}}`")]
    BadGroupReference,

    #[error("the base must be from 2 to 36, not {0}")]
    BadBase(i32),
    #[error("{text} is not an `int` in base {base}")]
    NotInBase { text: String, base: i32 },
    #[error("the delimiter is empty")]
    EmptyDelimiter,
    #[error("the index {index} is outside a string of {length} characters")]
    OutsideString { index: i32, length: usize },
    #[error("the start, {start}, is after the end, {end}")]
    BackwardRange { start: i32, end: i32 },

    #[error("an array or struct needs `format = \"CSV\"` or `format = \"FV\"`")]
    NeedsFormat,
    #[error("there is no format `{0}`; there are None, CSV, FV and FieldAndValue")]
    UnknownFormat(String),
    #[error("it has more than {limit} {what}, which is the limit; split it into several files")]
    TooLarge { limit: usize, what: &'static str },

    #[error("the file is empty; expected a header of field names")]
    NoHeader,
    #[error("no row follows the header")]
    NoRow,
    #[error("a table cannot be read into `{0}`")]
    NotATable(Type),
    #[error("a table cannot hold nested arrays or structs")]
    NestedInTable,
    #[error("there is no column `{field}`{}; the columns are: {columns:.200}", remark("is `", .near, "` meant?"))]
    MissingColumn { field: String, near: Option<String>, columns: String },
    #[error("the column `{0:.80}` is named twice")]
    RepeatedColumn(String),
    #[error("this row repeats the header")]
    RepeatedHeader,
    #[error("expected {expected} columns, found {found}")]
    RaggedRow { expected: usize, found: usize },
    #[error(
        "this starts with `#` and also fits the table, so it could be a comment or data; \
         remove the line, or put its first cell in double quotes"
    )]
    CommentOrData,
    #[error("a quote is not closed")]
    OpenQuote,
    #[error("`{0:.40}` follows a closing quote")]
    TextAfterQuote(String),

    #[error("expected {0}")]
    Expected(&'static str),
    #[error("`{ty}` has no field `{field:.80}`")]
    NoSuchField { ty: Type, field: String },
    #[error("`{0}` has no parts")]
    NoParts(Type),
    #[error("this was given before")]
    GivenTwice,

    #[error("the mapper's `source` does not have the shape of `{0}`")]
    SourceShape(Type),
    #[error("the keys of the mapper's `files` are not those of `{0}`")]
    FilesKeys(Type),
    #[error("the files `{first}` and `{second}` would both be the element `{path}`")]
    SameElement { first: String, second: String, path: String },
}

impl ValueError {
    /// This error, said of one part of a larger whole.
    pub(crate) fn within(self, part: impl Into<String>) -> Self {
        Self::Within { part: part.into(), cause: Box::new(self) }
    }

    /// This error, said of one line of a file.
    pub(crate) fn on_line(self, number: usize) -> Self {
        self.within(format!("line {number}"))
    }
}

/// A remark in brackets about `name`, or nothing if there is no name.
fn remark(before: &str, name: &Option<String>, after: &str) -> String {
    name.as_ref().map(|name| format!(" ({before}{name}{after})")).unwrap_or_default()
}
