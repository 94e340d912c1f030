//! From a path or a pipe to UTF-8 text: unpacking, decoding and spooling.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Cursor, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use flate2::read::MultiGzDecoder;
use keyfold_rows::parse::is_space;

use super::problem::in_temp_file;
use super::record::MAX_VALUE_LEN;
use super::text::{StableFile, Text};
use super::{FileError, Format, Place, Problem, ReadOptions, array, events};

const BUFFER_LEN: usize = 1 << 20;
const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";
/// Real data packs 5 to 50 times, and deflate at most 1,032 times.
const MAX_GZIP_RATIO: u64 = 250;
/// Up to this much output, the ratio is not checked.
const GZIP_ALLOWANCE: u64 = 64 << 20;

type ByteStream = Box<dyn Read + Send>;

/// Where to read from.
pub struct Input {
    name: String,
    source: InputOrigin,
}

enum InputOrigin {
    Path(PathBuf),
    Pipe(ByteStream),
}

impl Input {
    /// A file, or standard input for `-`.
    pub fn path(path: impl AsRef<Path>) -> Self {
        match path.as_ref() {
            path if path == "-" => Self::reader("standard input", io::stdin()),
            path => Self { name: path.display().to_string(), source: InputOrigin::Path(path.to_owned()) },
        }
    }

    /// Anything else, which is treated like standard input. `name` appears in messages.
    pub fn reader(name: &str, reader: impl Read + Send + 'static) -> Self {
        Self { name: name.to_owned(), source: InputOrigin::Pipe(Box::new(reader)) }
    }

    /// The same input once more, unless it is some kind of pipe, which can be read only once.
    pub fn try_clone(&self) -> Option<Self> {
        let is_pipe = |path: &Path| path.metadata().is_ok_and(|metadata| !metadata.is_file());
        match &self.source {
            InputOrigin::Path(path) if !is_pipe(path) => Some(Self::path(path)),
            _ => None,
        }
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Input").field("name", &self.name).finish_non_exhaustive()
    }
}

impl<P: AsRef<Path>> From<P> for Input {
    fn from(path: P) -> Self {
        Self::path(path)
    }
}

/// An input whose first bytes have been looked at.
pub(crate) struct OpenedInput {
    pub(crate) name: String,
    pub(crate) format: Format,
    pub(crate) is_pipe: bool,
    /// It starts with an event of a watch, and the options name no format other than rows.
    pub(crate) has_events: bool,
    pub(crate) guesses: Vec<String>,
    /// UTF-8 with no byte-order mark.
    pub(crate) reader: BufReader<ByteStream>,
    /// The input, if it is a regular file.
    file: Option<StableFile>,
    /// If the file needs no unpacking or decoding: the length of its byte-order mark.
    in_place: Option<usize>,
}

impl OpenedInput {
    pub(crate) fn new(input: Input, options: &ReadOptions) -> Result<Self, FileError> {
        let name = input.name.clone();
        Self::open(input, options).map_err(|problem| FileError::new(&name, None, unwrap_io(problem)))
    }

    fn open(Input { name, source }: Input, options: &ReadOptions) -> Result<Self, Problem> {
        let is_pipe = matches!(source, InputOrigin::Pipe(_));
        let (mut bytes, file): (ByteStream, _) = match source {
            InputOrigin::Pipe(bytes) => (bytes, None),
            InputOrigin::Path(path) => {
                let file = File::open(path)?;
                let metadata = file.metadata()?;
                let bytes = Box::new(file.try_clone()?);
                (
                    bytes,
                    (metadata.is_file() && metadata.len() > 0).then(|| StableFile::new(file)).transpose()?,
                )
            }
        };
        let mut head = peek(&mut bytes, |head| head.len() >= 3)?;
        let is_packed = head.starts_with(b"\x1f\x8b");
        if is_packed {
            bytes = Box::new(Unpacked::new(bytes));
            head = peek(&mut bytes, |head| head.len() >= 3)?;
        }
        let named = options.encoding.as_ref().map(|label| {
            Encoding::for_label_no_replacement(label.as_bytes())
                .ok_or(Problem::UnknownEncoding(label.clone()))
        });
        let (encoding, mark_len) =
            Encoding::for_bom(&head).unwrap_or((named.transpose()?.unwrap_or(UTF_8), 0));
        let mut guesses = Vec::new();
        if encoding != UTF_8 {
            bytes = Box::new(Decoded::new(bytes, encoding));
            guesses.extend((mark_len > 0).then(|| encoding.name().to_owned()));
        } else if mark_len > 0 {
            bytes.read_exact(&mut [0; UTF8_MARK.len()])?;
        }
        let head = peek(&mut bytes, |head| head.iter().filter(|&&byte| !is_space(byte)).nth(1).is_some())?;
        let format = options.format.unwrap_or_else(|| guess_format(&name, &head));
        let has_line = |head: &[u8]| memchr::memchr2(b'\n', b'\r', head.trim_ascii_start()).is_some();
        let has_events = matches!((options.format, format), (None, Format::JsonLines) | (_, Format::Rows))
            && events::starts_with_event(&peek(&mut bytes, has_line)?);
        let reader = BufReader::with_capacity(BUFFER_LEN, bytes);
        let in_place = (!is_packed && encoding == UTF_8 && format != Format::Json).then_some(mark_len);
        Ok(Self { name, format, is_pipe, has_events, guesses, reader, file, in_place })
    }

    /// Fails if it is a file that has been written since it was opened.
    pub(crate) fn check_unchanged(&self) -> Result<(), FileError> {
        let checked = self.file.as_ref().map_or(Ok(()), StableFile::check);
        checked.map_err(|problem| FileError::new(&self.name, None, problem))
    }

    /// The longest record. A scan's line may spend six bytes on each byte of a value.
    pub(crate) fn max_record_len(&self) -> usize {
        if self.format == Format::Rows { 7 * MAX_VALUE_LEN } else { MAX_VALUE_LEN }
    }

    /// The whole text, with a JSON array turned into lines. What cannot be read in place is spooled to an
    /// unnamed temporary file.
    pub(crate) fn text(&mut self) -> Result<Text, FileError> {
        if let Some(mark_len) = self.in_place
            && let Some(file) = self.file.take()
        {
            return Ok(Text::new(file, mark_len));
        }
        let text = self.spool();
        // A change may be the cause of whatever went wrong.
        self.check_unchanged()?;
        text.map_err(|(place, problem)| FileError::new(&self.name, place, unwrap_io(problem)))
    }

    fn spool(&mut self) -> Result<Text, (Option<Place>, Problem)> {
        let spooling = |error| (None, in_temp_file(error).into());
        let mut spool = BufWriter::with_capacity(BUFFER_LEN, tempfile::tempfile().map_err(spooling)?);
        let mut splitter = (self.format == Format::Json).then(array::ArraySplitter::default);
        let max_len = self.max_record_len();
        let (mut line, mut line_len, mut lines) = (1, 0, Vec::new());
        loop {
            let here = Some(Place::Line(line));
            let bytes = self.reader.fill_buf().map_err(|error| (here, error.into()))?;
            let len = bytes.len();
            if let Some(splitter) = &mut splitter {
                splitter
                    .feed(bytes, &mut lines)
                    .map_err(|(line, problem)| (Some(Place::Line(line)), problem))?;
                spool.write_all(&lines).map_err(spooling)?;
                lines.clear();
            } else {
                line_len = memchr::memrchr2(b'\n', b'\r', bytes).map_or(line_len + len, |end| len - end - 1);
                if line_len > max_len {
                    return Err((here, Problem::RecordTooLong(max_len)));
                }
                spool.write_all(bytes).map_err(spooling)?;
            }
            if len == 0 {
                let file = spool.into_inner().map_err(|error| spooling(error.into_error()))?;
                return Ok(Text::new(StableFile::new(file).map_err(spooling)?, 0));
            }
            line += memchr::memchr_iter(b'\n', bytes).count() as u64;
            self.reader.consume(len);
        }
    }
}

/// Recovers a problem that was wrapped in an I/O error to pass through [`Read`].
pub(crate) fn unwrap_io(problem: Problem) -> Problem {
    match problem {
        Problem::Io(error) => error.downcast().unwrap_or_else(Problem::Io),
        other => other,
    }
}

/// The first bytes of `bytes`, which will be read again. It stops reading once they are `enough`.
fn peek(bytes: &mut ByteStream, enough: impl Fn(&[u8]) -> bool) -> io::Result<Vec<u8>> {
    let (mut head, mut buffer) = (Vec::new(), [0; 4096]);
    while !enough(&head) && head.len() < 16 * buffer.len() {
        match bytes.read(&mut buffer) {
            Ok(0) => {
                // A terminal would wait again after its end of input.
                *bytes = Box::new(io::empty());
                break;
            }
            Ok(len) => head.extend_from_slice(&buffer[..len]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    let rest = std::mem::replace(bytes, Box::new(io::empty()));
    *bytes = Box::new(Cursor::new(head.clone()).chain(rest));
    Ok(head)
}

fn guess_format(name: &str, head: &[u8]) -> Format {
    let name = name.to_ascii_lowercase();
    let extension = name.trim_end_matches(".gz").rsplit_once('.').and_then(|(_, last)| last.parse().ok());
    let head = head.trim_ascii_start();
    let second = head.get(1..).and_then(|rest| rest.trim_ascii_start().first());
    let is_json = matches!(extension, Some(Format::Json | Format::JsonLines));
    match head.first() {
        // Files named .csv hold every delimiter, and files named .tsv too.
        _ if matches!(extension, Some(Format::Csv | Format::Tsv)) => Format::Csv,
        Some(b'[') if is_json || matches!(second, Some(b'{' | b']')) => Format::Json,
        Some(b'{') if is_json || matches!(second, Some(b'"' | b'}')) => {
            let is_pretty = head.get(1).is_some_and(|byte| matches!(byte, b'\n' | b'\r'));
            if is_pretty { Format::Json } else { Format::JsonLines }
        }
        _ if is_json => Format::JsonLines,
        _ => Format::Csv,
    }
}

/// Unpacks gzip, and gives up on a bomb.
struct Unpacked {
    decoder: MultiGzDecoder<CountingReader>,
    packed: Arc<AtomicU64>,
    unpacked: u64,
}

struct CountingReader(ByteStream, Arc<AtomicU64>);

impl Read for CountingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&len| _ = self.1.fetch_add(len as u64, Relaxed))
    }
}

impl Unpacked {
    fn new(bytes: ByteStream) -> Self {
        let packed = Arc::default();
        Self { decoder: MultiGzDecoder::new(CountingReader(bytes, Arc::clone(&packed))), packed, unpacked: 0 }
    }
}

impl Read for Unpacked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let damaged = |error: io::Error| io::Error::new(error.kind(), format!("cannot unpack it: {error}"));
        let len = self.decoder.read(buffer).map_err(damaged)?;
        self.unpacked += len as u64;
        if self.unpacked > GZIP_ALLOWANCE.max(self.packed.load(Relaxed) * MAX_GZIP_RATIO) {
            return Err(io::Error::other(Problem::GzipBomb(MAX_GZIP_RATIO)));
        }
        Ok(len)
    }
}

/// Decodes to UTF-8. Malformed text is an error, since replacement characters could merge keys.
struct Decoded {
    bytes: BufReader<ByteStream>,
    decoder: Decoder,
    decoded: Cursor<Vec<u8>>,
    ended: Option<DecoderResult>,
}

impl Decoded {
    fn new(bytes: ByteStream, encoding: &'static Encoding) -> Self {
        let (bytes, decoder) = (BufReader::new(bytes), encoding.new_decoder_with_bom_removal());
        Self { bytes, decoder, decoded: Cursor::default(), ended: None }
    }
}

impl Read for Decoded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoded.fill_buf()?.is_empty() {
            match self.ended {
                Some(DecoderResult::InputEmpty) => break,
                Some(_) => return Err(io::Error::other(Problem::Misencoded(self.decoder.encoding().name()))),
                None => {}
            }
            let (source, mut text) = (self.bytes.fill_buf()?, vec![0; 1 << 15]);
            let last = source.is_empty();
            let (result, read, written) =
                self.decoder.decode_to_utf8_without_replacement(source, &mut text, last);
            self.bytes.consume(read);
            text.truncate(written);
            self.decoded = Cursor::new(text);
            self.ended = (last || matches!(result, DecoderResult::Malformed(..))).then_some(result);
        }
        self.decoded.read(buffer)
    }
}
