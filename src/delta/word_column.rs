//! Encodes a column of 8-byte values for one Parquet row group, several times faster than the general encoder.
//!
//! Feature values either hardly repeat (sums, means) or repeat closely (keys, times, counts, extremes). The first are
//! written plain. The second get a dictionary that remembers only recent values, so it may hold one twice but needs
//! no hash table. Nothing is compressed, and indexes are whole bytes.

use arrow::array::Array;
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::DataType;
use bytes::Bytes;
use parquet::basic::{Encoding, Type as PhysicalType};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use crate::error::Result;

/// An index must fit two bytes.
pub const MOST_ROWS: usize = 1 << 16;
const RECENT_SLOTS: usize = 256;
const SAMPLE_VALUES: usize = 512;

pub struct WordColumn {
    descriptor: ColumnDescPtr,
    /// Each page's row count and content.
    pages: Vec<(u32, Vec<u8>)>,
    /// Chosen from the first values.
    dictionary: Option<Dictionary>,
    values: u64,
    nulls: u64,
    bounds: Option<(i64, i64)>,
}

struct Dictionary {
    words: Vec<i64>,
    /// By hash, the last value that had it, and its index.
    recent: [(i64, u32); RECENT_SLOTS],
}

impl Dictionary {
    fn new() -> Self {
        Self { words: Vec::new(), recent: [(0, u32::MAX); RECENT_SLOTS] }
    }

    /// Has no branch on whether a value is new, since that cannot be predicted. The words are stored in a pass of
    /// their own, or every load in the first would wait to learn the address of the store before it.
    fn indexes(&mut self, values: &[i64]) -> Vec<u16> {
        let (mut length, mut indexes) = (self.words.len() as u32, vec![0; values.len()]);
        for (index, &value) in indexes.iter_mut().zip(values) {
            let slot = &mut self.recent[((value as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as usize];
            let is_known = (slot.0 == value) & (slot.1 != u32::MAX);
            *slot = (value, std::hint::select_unpredictable(is_known, slot.1, length));
            length += u32::from(!is_known);
            *index = slot.1 as u16;
        }
        self.words.resize(length as usize, 0);
        indexes.iter().zip(values).for_each(|(&index, &value)| self.words[usize::from(index)] = value);
        indexes
    }

    fn if_it_pays(values: &[i64]) -> Option<Self> {
        let (mut trial, sample) = (Self::new(), &values[..values.len().min(SAMPLE_VALUES)]);
        trial.indexes(sample);
        (4 * trial.words.len() < 3 * sample.len()).then(Self::new)
    }
}

/// The header of a run in Parquet's hybrid of run-length encoding and bit packing.
fn put_run_header(out: &mut Vec<u8>, mut header: usize) {
    while header >= 0x80 {
        out.push(header as u8 | 0x80);
        header >>= 7;
    }
    out.push(header as u8);
}

fn put_words(out: &mut Vec<u8>, words: &[i64]) {
    out.extend(words.iter().flat_map(|word| word.to_le_bytes()));
}

impl WordColumn {
    pub fn takes(data_type: &DataType) -> bool {
        matches!(data_type, DataType::Int64 | DataType::Float64 | DataType::Timestamp(..))
    }

    /// `descriptor` is of an optional column at the top level.
    pub fn new(descriptor: ColumnDescPtr) -> Self {
        Self { descriptor, pages: Vec::new(), dictionary: None, values: 0, nulls: 0, bounds: None }
    }

    pub fn bytes(&self) -> usize {
        let pages: usize = self.pages.iter().map(|(_, page)| page.capacity()).sum();
        pages + self.dictionary.as_ref().map_or(0, |dictionary| 8 * dictionary.words.capacity())
    }

    /// Adds `column` as one page.
    pub fn write(&mut self, column: &dyn Array) {
        let (data, rows) = (column.to_data(), column.len());
        let mut words = ScalarBuffer::<i64>::new(data.buffers()[0].clone(), data.offset(), rows);
        let mut levels = Vec::new();
        match column.nulls().filter(|nulls| nulls.null_count() > 0) {
            None => {
                put_run_header(&mut levels, rows << 1);
                levels.push(1);
            }
            Some(nulls) => {
                put_run_header(&mut levels, rows.div_ceil(8) << 1 | 1);
                levels.extend(&nulls.inner().sliced()[..rows.div_ceil(8)]);
                let mut present = Vec::with_capacity(rows - nulls.null_count());
                nulls.valid_slices().for_each(|(start, end)| present.extend_from_slice(&words[start..end]));
                words = present.into();
            }
        }
        if self.pages.is_empty() {
            self.dictionary = Dictionary::if_it_pays(&words);
        }
        let (known, indexes) = match &mut self.dictionary {
            Some(dictionary) => (dictionary.words.len(), dictionary.indexes(&words)),
            None => (0, Vec::new()),
        };
        let width = self.dictionary.as_ref().map_or(8, |dictionary| if dictionary.words.len() > 256 { 2 } else { 1 });
        let mut page = Vec::with_capacity(levels.len() + width * (words.len() + 8) + 8);
        page.extend((levels.len() as u32).to_le_bytes());
        page.extend(levels);
        if self.dictionary.is_some() {
            page.push(8 * width as u8);
            put_run_header(&mut page, indexes.len().div_ceil(8) << 1 | 1);
            let end = page.len() + width * indexes.len().next_multiple_of(8);
            match width {
                1 => page.extend(indexes.iter().map(|&index| index as u8)),
                _ => page.extend(indexes.iter().flat_map(|index| index.to_le_bytes())),
            }
            page.resize(end, 0);
        } else {
            put_words(&mut page, &words);
        }
        if self.descriptor.physical_type() == PhysicalType::INT64 {
            let new = self.dictionary.as_ref().map_or(&words[..], |dictionary| &dictionary.words[known..]);
            let each = new.iter().map(|&word| (word, word));
            self.bounds = self.bounds.into_iter().chain(each).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        }
        self.pages.push((rows as u32, page));
        self.values += rows as u64;
        self.nulls += (rows - words.len()) as u64;
    }

    /// The column chunk, and what the file's footer says of it.
    pub fn close(self) -> Result<(Bytes, ColumnCloseResult)> {
        let mut sink = TrackedWrite::new(Vec::with_capacity(self.bytes() + 32 * (self.pages.len() + 1)));
        let mut writer = SerializedPageWriter::new(&mut sink);
        let mut put = |page: Page| writer.write_page(CompressedPage::new(page.clone(), page.buffer().len()));
        let (mut encodings, mut data_offset) = (vec![Encoding::RLE, Encoding::PLAIN], 0);
        if let Some(Dictionary { words, .. }) = &self.dictionary {
            let mut buffer = Vec::new();
            put_words(&mut buffer, words);
            let page = Page::DictionaryPage {
                buf: buffer.into(),
                num_values: words.len() as u32,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            };
            data_offset = put(page)?.bytes_written as i64;
            encodings.push(Encoding::RLE_DICTIONARY);
        }
        for (num_values, page) in self.pages {
            let (encoding, levels) = (encodings[encodings.len() - 1], Encoding::RLE);
            put(Page::DataPage {
                buf: page.into(),
                num_values,
                encoding,
                def_level_encoding: levels,
                rep_level_encoding: levels,
                statistics: None,
            })?;
        }
        let chunk = sink.into_inner()?;
        let ((least, greatest), nulls) = (self.bounds.unzip(), Some(self.nulls));
        let statistics = match self.descriptor.physical_type() {
            PhysicalType::INT64 => Statistics::int64(least, greatest, None, nulls, false),
            _ => Statistics::double(None, None, None, nulls, false),
        };
        let metadata = ColumnChunkMetaData::builder(self.descriptor)
            .set_encodings(encodings)
            .set_num_values(self.values as i64)
            .set_total_compressed_size(chunk.len() as i64)
            .set_total_uncompressed_size(chunk.len() as i64)
            .set_dictionary_page_offset(self.dictionary.map(|_| 0))
            .set_data_page_offset(data_offset)
            .set_statistics(statistics)
            .build()?;
        let (bytes_written, rows_written) = (chunk.len() as u64, self.values);
        Ok((
            chunk.into(),
            ColumnCloseResult {
                bytes_written,
                rows_written,
                metadata,
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            },
        ))
    }
}
