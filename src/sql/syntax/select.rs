//! `SELECT` from one table.

use super::tokens::Token;
use super::{Kind, Node, Parser};
use crate::definition::FullName;
use crate::error::{Result, refuse};

#[derive(Debug)]
pub struct Select {
    pub distinct: bool,
    pub items: Vec<Node>,
    /// The select list, as written.
    pub items_text: String,
    pub table: Option<FullName>,
    pub alias: Option<String>,
    /// With its text as written.
    pub filter: Option<(Node, String)>,
    pub order: Vec<SortKey>,
    pub limit: Option<usize>,
    pub offset: usize,
}

#[derive(Debug)]
pub struct SortKey {
    pub value: Node,
    pub descending: bool,
    pub nulls_first: bool,
}

impl Parser<'_> {
    pub(super) fn sees_query(&self) -> bool {
        self.sees("SELECT")
    }

    pub(super) fn query(&mut self) -> Result<crate::sql::Query> {
        Ok(crate::sql::Query { text: self.text.to_owned(), select: self.select()? })
    }

    fn select(&mut self) -> Result<Select> {
        self.require("SELECT")?;
        let distinct = self.eat_any(&["DISTINCT", "ALL"]) == Some("DISTINCT");
        let (items, items_text) = self.with_text(Self::items)?;
        let table = self.eat("FROM").then(|| self.table()).transpose()?;
        let alias = if table.is_some() { self.alias()? } else { None };
        if self.sees(",") {
            refuse!("a join is not supported: a SELECT reads one table");
        }
        let filter = self.eat("WHERE").then(|| self.with_text(Self::expression)).transpose()?;
        let order = if self.eat("ORDER BY") { self.separated(",", Self::sort_key)? } else { Vec::new() };
        let limit = (!self.eat("LIMIT ALL") && self.eat("LIMIT")).then(|| self.whole_number()).transpose()?;
        let offset = if self.eat("OFFSET") { self.whole_number()? } else { 0 };
        if self.sees_clause() {
            refuse!(
                "`{:.40}` is not supported here: a SELECT reads one table, with WHERE, ORDER BY and LIMIT, and has no \
                 join, grouping or set operation",
                &self.text[self.start()..]
            );
        }
        Ok(Select { distinct, items, items_text, table, alias, filter, order, limit, offset })
    }

    fn with_text<T>(&mut self, rule: fn(&mut Self) -> Result<T>) -> Result<(T, String)> {
        let start = self.start();
        Ok((rule(self)?, self.text[self.span_from(start)].to_owned()))
    }

    fn table(&mut self) -> Result<FullName> {
        if self.sees("(") || self.sees("VALUES") {
            refuse!("a subquery or VALUES is not supported after FROM: name one table");
        }
        self.full_name()
    }

    pub(super) fn full_name(&mut self) -> Result<FullName> {
        match &self.separated(".", Self::identifier)?[..] {
            [schema, object] => FullName::new("main", schema, object),
            [catalog, schema, object] => FullName::new(catalog, schema, object),
            parts => refuse!("`{}` is not a full name: write `catalog.schema.name`", parts.join(".")),
        }
    }

    pub fn items(&mut self) -> Result<Vec<Node>> {
        if self.sees("DISTINCT") {
            refuse!("DISTINCT is not allowed here: each row is transformed alone");
        }
        self.separated(",", Self::item)
    }

    pub(super) fn item(&mut self) -> Result<Node> {
        let start = self.start();
        let value = self.star_or_expression()?;
        match if matches!(value.kind, Kind::Star { .. }) { None } else { self.alias()? } {
            Some(alias) => self.node(start, Kind::Alias(alias), vec![value]),
            None => Ok(value),
        }
    }

    fn alias(&mut self) -> Result<Option<String>> {
        let is_bare = matches!(self.peek(0), Some(Token::Word(_) | Token::Quoted(_))) && !self.sees_clause();
        (self.eat("AS") || is_bare).then(|| self.identifier()).transpose()
    }

    fn sort_key(&mut self) -> Result<SortKey> {
        let value = self.expression()?;
        let descending = self.eat_any(&["ASC", "DESC"]) == Some("DESC");
        let nulls_first = self.eat_any(&["NULLS FIRST", "NULLS LAST"]).map_or(!descending, |end| end == "NULLS FIRST");
        Ok(SortKey { value, descending, nulls_first })
    }
}
