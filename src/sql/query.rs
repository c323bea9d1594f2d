//! Runs a `SELECT`.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{SortOptions, interleave_record_batch};
use arrow::datatypes::Schema;
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::ScalarValue;
use parking_lot::Mutex;

use super::logic::check_ordered;
use super::program::{RowEvaluator, RowProgram};
use super::scope::{Named, Scope};
use super::syntax::{Kind, Node, Select};
use super::translate::{Translator, check_functions, quoted};
use crate::columns::{Frame, as_key, batch_of};
use crate::definition::FullName;
use crate::delta::Table;
use crate::error::{Result, refuse};
use crate::job::Job;
use crate::runtime::threads;

const BATCH_ROWS: usize = 1 << 16;

pub struct Query {
    pub(super) text: String,
    pub(super) select: Select,
}

/// A column of the program, and its direction.
type Key = (usize, SortOptions);

/// Finds a table's rows by name.
pub type Open<'a> = &'a dyn Fn(&FullName) -> Result<Arc<dyn crate::columns::RowSource>>;

#[expect(unused_variables, clippy::todo)]
impl Query {
    /// All of `text` is one query.
    pub fn parse(text: &str) -> Result<Self> {
        todo!()
    }

    /// The query alone as it was written, which [`Query::parse`] reads back.
    pub fn text(&self) -> &str {
        todo!()
    }

    /// The tables that it names, each once, without common table expressions.
    pub fn tables(&self) -> Vec<FullName> {
        todo!()
    }

    /// Each table is opened once, however often it is named.
    pub fn relation(&self, open: Open, now: crate::time::Micros) -> Result<super::Relation> {
        todo!()
    }

    /// For `SELECT ... FROM one_table ...`: with that one use of the table reading `rows`, which may have more columns.
    pub fn relation_over(
        &self,
        rows: Arc<dyn crate::columns::RowSource>,
        open: Open,
        now: crate::time::Micros,
    ) -> Result<super::Relation> {
        todo!()
    }
}

impl Query {
    pub fn run(&self, open: &dyn Fn(&FullName) -> Result<Arc<Table>>, job: &Job) -> Result<Frame> {
        let select = &self.select;
        select.items.iter().try_for_each(check_functions)?;
        let table = select.table.as_ref().map(open).transpose()?;
        let scope = select.table.as_ref().zip(table.as_ref());
        let scope = scope.map(|(name, table)| Scope::of_table(name, select.alias.as_deref(), table.fields()));
        let (program, width, keys) =
            self.plan(Translator { scope: scope.unwrap_or_default(), text: &self.text, now: job.now() })?;
        let schema = Arc::new(Schema::new(program.fields()[..width].to_vec()));
        if select.limit == Some(0) {
            return Ok(Frame { schema, batches: Vec::new() });
        }
        let evaluator = program.evaluator(&(0..program.fields().len()).collect::<Vec<_>>())?;
        let end = select.limit.map_or(usize::MAX, |limit| limit.saturating_add(select.offset));
        let is_rearranged = select.distinct || !keys.is_empty();
        let mut batches = match &table {
            Some(table) => {
                read(table, &evaluator, Some(end).filter(|_| select.limit.is_some() && !is_rearranged), job)?
            }
            None => vec![evaluator.apply(&batch_of(&Arc::new(Schema::empty()), Vec::new(), 1)?)?],
        };
        if is_rearranged {
            batches = rearrange(&batches, if select.distinct { width } else { 0 }, &keys, end, job)?;
        }
        let shown = |batch: RecordBatch| batch_of(&schema, batch.columns()[..width].to_vec(), batch.num_rows());
        let batches = rows_between(batches, select.offset, end).map(shown).collect::<Result<_>>()?;
        Ok(Frame { schema, batches })
    }

    /// The program, how many of its columns are shown, and the sort keys. Keys that are not shown come last.
    fn plan(&self, mut translator: Translator) -> Result<(RowProgram, usize, Vec<Key>)> {
        let select = &self.select;
        let filter =
            select.filter.as_ref().map(|(node, text)| translator.condition(node).map(|test| (test, quoted(text))));
        let mut outputs = translator.outputs(&select.items)?;
        let shown: Vec<Named> = outputs.iter().map(|(output, _)| output.clone()).collect();
        if select.distinct {
            shown.iter().try_for_each(|output| check_ordered(&output.value.data_type))?;
        }
        translator.scope.prefer(&shown);
        let mut keys = Vec::new();
        for key in &select.order {
            let value = translator.value(&key.value)?;
            let text = translator.text_of(&key.value);
            let is_shown_column = |column: &usize| shown.iter().any(|output| output.value.as_column() == Some(*column));
            let position = match ordinal(&key.value, &shown)? {
                Some(position) => position,
                None if select.distinct && !value.reads.keys().all(is_shown_column) => {
                    let is_it = |output: &Named| output.name.eq_ignore_ascii_case(text);
                    let Some(position) = shown.iter().position(is_it) else {
                        refuse!("with DISTINCT, ORDER BY takes only what is selected, and not {}", quoted(text))
                    };
                    position
                }
                None => {
                    outputs.push((Named { name: text.to_owned(), value }, quoted(text)));
                    outputs.len() - 1
                }
            };
            check_ordered(&outputs[position].0.value.data_type)?;
            keys.push((position, SortOptions { descending: key.descending, nulls_first: key.nulls_first }));
        }
        Ok((RowProgram::new(filter.transpose()?, outputs)?, shown.len(), keys))
    }
}

/// The output that `ORDER BY 2` means.
fn ordinal(key: &Node, shown: &[Named]) -> Result<Option<usize>> {
    let Kind::Literal(ScalarValue::Int32(Some(number))) = key.kind else { return Ok(None) };
    match usize::try_from(number) {
        Ok(number) if (1..=shown.len()).contains(&number) => Ok(Some(number - 1)),
        _ => refuse!("ORDER BY {number} is not a position in the select list, which has {} columns", shown.len()),
    }
}

/// The table's rows in order. With a `limit`, files are read a few at a time, and later rows are not computed.
fn read(table: &Table, evaluator: &RowEvaluator, limit: Option<usize>, job: &Job) -> Result<Vec<RecordBatch>> {
    let files = table.files()?;
    let step = if limit.is_some() { threads()? } else { files.len().max(1) };
    let (mut batches, mut missing) = (Vec::new(), limit.unwrap_or(usize::MAX));
    for files in files.chunks(step) {
        let found = Mutex::new(Vec::new());
        table.scan(files, evaluator.inputs(), None)?.run(job, |origin, batch| {
            let rows = if limit.is_some() { evaluator.filter(&batch)? } else { evaluator.apply(&batch)? };
            let rows = rows.slice(0, rows.num_rows().min(missing));
            found.lock().push((origin, rows));
            Ok(())
        })?;
        let mut found = found.into_inner();
        found.sort_by_key(|(origin, _)| *origin);
        for rows in rows_between(found.into_iter().map(|(_, rows)| rows).collect(), 0, missing) {
            missing -= rows.num_rows();
            batches.push(if limit.is_some() { evaluator.project(&rows)? } else { rows });
        }
        if missing == 0 {
            break;
        }
    }
    Ok(batches)
}

fn rows_between(batches: Vec<RecordBatch>, start: usize, end: usize) -> impl Iterator<Item = RecordBatch> {
    let mut passed = 0;
    batches.into_iter().filter_map(move |batch| {
        let [from, to] = [start, end].map(|bound| bound.saturating_sub(passed).min(batch.num_rows()));
        passed += batch.num_rows();
        (from < to).then(|| batch.slice(from, to - from))
    })
}

/// Each batch's keys as bytes that compare as Spark's values do.
fn encode(batches: &[RecordBatch], keys: &[Key], job: &Job) -> Result<Vec<Rows>> {
    let Some(first) = batches.first() else { return Ok(Vec::new()) };
    let field =
        |(column, options): &Key| SortField::new_with_options(first.column(*column).data_type().clone(), *options);
    let converter = RowConverter::new(keys.iter().map(field).collect())?;
    let encoded = |batch: &RecordBatch| {
        job.check()?;
        let columns: Vec<ArrayRef> = keys.iter().map(|(column, _)| as_key(batch.column(*column))).collect();
        Ok(converter.convert_columns(&columns)?)
    };
    batches.iter().map(encoded).collect()
}

/// The first `count` rows by `keys`, less those that repeat an earlier row in the first `distinct` columns.
fn rearrange(
    batches: &[RecordBatch],
    distinct: usize,
    keys: &[Key],
    count: usize,
    job: &Job,
) -> Result<Vec<RecordBatch>> {
    let rows_of = |(number, batch): (usize, &RecordBatch)| (0..batch.num_rows()).map(move |row| (number, row));
    let mut places: Vec<(usize, usize)> = batches.iter().enumerate().flat_map(rows_of).collect();
    if distinct > 0 {
        let all: Vec<Key> = (0..distinct).map(|column| (column, SortOptions::default())).collect();
        let encoded = encode(batches, &all, job)?;
        let mut seen = HashSet::new();
        places.retain(|&(batch, row)| seen.insert(encoded[batch].row(row)));
    }
    if !keys.is_empty() {
        let encoded = encode(batches, keys, job)?;
        let key = |&(batch, row): &(usize, usize)| (encoded[batch].row(row), batch, row);
        if count < places.len() {
            places.select_nth_unstable_by_key(count, key);
            places.truncate(count);
        }
        places.sort_unstable_by_key(key);
    }
    places.truncate(count);
    let batches: Vec<_> = batches.iter().collect();
    places.chunks(BATCH_ROWS).map(|places| Ok(interleave_record_batch(&batches, places)?)).collect()
}
