//! The statements that change a table.

use std::collections::BTreeMap;

use super::Parser;
use super::tokens::Token;
use crate::error::{Result, refuse};
use crate::sql::Modification;

impl Parser<'_> {
    /// `None`, with nothing read, if the statement is of another kind.
    pub(super) fn modification(&mut self) -> Result<Option<Modification>> {
        Ok(None)
    }

    /// The list in parentheses after `TBLPROPERTIES`.
    pub(super) fn table_properties(&mut self) -> Result<BTreeMap<String, String>> {
        let mut properties = BTreeMap::new();
        for (key, value) in self.in_parentheses(|parser| Ok((parser.property_key()?, parser.property_value()?)))? {
            if properties.insert(key.clone(), value).is_some() {
                refuse!("the property `{key}` is given twice");
            }
        }
        Ok(properties)
    }

    fn property_key(&mut self) -> Result<String> {
        let Some(Token::Text(key)) = self.peek(0).cloned() else {
            return Ok(self.separated(".", Self::identifier)?.join("."));
        };
        self.position += 1;
        Ok(key)
    }

    fn property_value(&mut self) -> Result<String> {
        self.eat("=");
        if let Some(truth) = self.eat_any(&["true", "false"]) {
            return Ok(truth.into());
        }
        match self.peek(0) {
            Some(&Token::Number(number)) => {
                self.position += 1;
                Ok(number.into())
            }
            Some(Token::Text(_)) => self.string(),
            _ => Err(self.unexpected("a string, a number, true or false")),
        }
    }
}
