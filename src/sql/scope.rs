//! What the names in an expression refer to.

use std::cell::Cell;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Fields};

use super::cast::struct_field;
use super::coerce::described;
use super::functions::{list_of, subscript};
use super::typed::{Typed, check_size};
use crate::columns::{find_column, list_type};
use crate::definition::{FullName, same_name};
use crate::error::{Error, Result, did_you_mean, listed, refuse};

#[derive(Clone)]
pub struct Named {
    pub name: String,
    pub value: Typed,
}

#[derive(Default)]
pub struct Scope {
    /// The table's alias, or the parts of its name. Any tail of it may stand before a column.
    qualifier: Vec<String>,
    columns: Vec<Named>,
    /// Names that a select list has given so far.
    aliases: Vec<Named>,
    /// In `ORDER BY` an alias hides a column; in a select list it is the other way round.
    aliases_first: bool,
    /// Each use of a name copies its expression.
    nodes_copied: Cell<usize>,
}

impl Scope {
    pub fn of_table(table: &FullName, alias: Option<&str>, fields: &Fields) -> Self {
        let qualifier =
            alias.map_or_else(|| table.to_string().split('.').map(String::from).collect(), |alias| vec![alias.into()]);
        let columns = fields.iter().enumerate().map(|(position, field)| Named {
            name: field.name().clone(),
            value: Typed::column(position, field.data_type()),
        });
        Self { qualifier, columns: columns.collect(), ..Self::default() }
    }

    pub fn add_alias(&mut self, alias: Named) {
        self.aliases.push(alias);
    }

    /// Makes the names of `outputs` come before the table's.
    pub fn prefer(&mut self, outputs: &[Named]) {
        (self.aliases, self.aliases_first) = (outputs.to_vec(), true);
    }

    fn is_table(&self, parts: &[String]) -> bool {
        let tail = self.qualifier.len().checked_sub(parts.len()).map(|start| &self.qualifier[start..]);
        tail.is_some_and(|tail| tail.iter().zip(parts).all(|(a, b)| same_name(a, b)))
    }

    /// `None` if no column or alias starts the name.
    pub fn find(&self, parts: &[String]) -> Result<Option<Typed>> {
        let column = (0..parts.len()).rev().filter(|&at| self.is_table(&parts[..at])).find_map(|at| {
            Some((self.columns.iter().find(|column| same_name(&column.name, &parts[at]))?, &parts[at + 1..]))
        });
        let aliases: Vec<_> = self.aliases.iter().filter(|alias| same_name(&alias.name, &parts[0])).collect();
        let is_one_column = |first: &Named| {
            first.value.as_column().is_some_and(|at| aliases.iter().all(|other| other.value.as_column() == Some(at)))
        };
        let (root, fields) = match (column, &aliases[..]) {
            (Some(found), _) if aliases.is_empty() || !self.aliases_first => found,
            (_, []) => return Ok(None),
            (_, [alias, others @ ..]) if others.is_empty() || is_one_column(alias) => (*alias, &parts[1..]),
            _ => refuse!("`{}` is ambiguous: more than one output has that name", parts[0]),
        };
        self.nodes_copied.set(self.nodes_copied.get() + root.value.nodes);
        check_size(self.nodes_copied.get(), 0)?;
        fields.iter().try_fold(root.value.clone(), |value, name| field_of(value, name)).map(Some)
    }

    pub fn unknown(&self, parts: &[String]) -> Error {
        let names = || self.columns.iter().map(|column| &column.name);
        let (name, last) = (parts.join("."), parts.last().map_or("", String::as_str));
        Error::Invalid(match self.qualifier.join(".").as_str() {
            "" => format!("there is no column `{name}`: the query has no FROM"),
            table => format!(
                "`{table}` has no column `{name}`.{} Its columns are {}",
                did_you_mean(last, names()),
                listed(names().take(50))
            ),
        })
    }

    /// The columns of `qualifier.* EXCEPT (except)`, where the qualifier is nothing, the table or a struct.
    pub fn expand(&self, qualifier: &[String], except: &[String]) -> Result<Vec<Named>> {
        let mut all = if self.is_table(qualifier) {
            self.columns.clone()
        } else {
            let parent = self.find(qualifier)?.ok_or_else(|| self.unknown(qualifier))?;
            let DataType::Struct(fields) = &parent.data_type else {
                refuse!("`{}` is not a struct, so `.*` cannot follow it", qualifier.join("."))
            };
            let child = |name: &String| Ok(Named { name: name.clone(), value: field_of(parent.clone(), name)? });
            fields.iter().map(|field| child(field.name())).collect::<Result<_>>()?
        };
        for name in except {
            let names = || all.iter().map(|column| &column.name);
            let Some(position) = names().position(|candidate| same_name(candidate, name)) else {
                refuse!("EXCEPT names `{name}`, which is not among the columns.{}", did_you_mean(name, names()))
            };
            all.remove(position);
        }
        if all.is_empty() {
            refuse!("`*` stands for no column here");
        }
        Ok(all)
    }
}

/// `value.name`, of a struct, of each struct in an array, or of a map.
pub fn field_of(value: Typed, name: &str) -> Result<Typed> {
    match &value.data_type {
        DataType::Struct(fields) => {
            let position = find_column(fields, name, "the struct")?;
            let returns = fields[position].data_type().clone();
            Typed::safe_kernel(vec![value], returns, move |value| struct_field(&value[0].values, position))
        }
        DataType::List(item) if let DataType::Struct(fields) = item.data_type() => {
            let position = find_column(fields, name, "the struct")?;
            let returns = list_type(fields[position].data_type().clone());
            Typed::safe_kernel(vec![value], returns, move |value| {
                let (_, offsets, items, nulls) = value[0].values.as_list::<i32>().clone().into_parts();
                list_of(offsets, struct_field(&items, position)?, nulls)
            })
        }
        DataType::Map(..) => subscript(vec![value, Typed::constant(name)]),
        other => refuse!("a value of the type {} has no field `{name}`", described(other)),
    }
}
