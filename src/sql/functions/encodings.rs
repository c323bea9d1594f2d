//! Hashes, and bytes as text.

use std::sync::Arc;

use arrow::datatypes::DataType::{self, *};
use datafusion::functions::crypto;
use datafusion::logical_expr::{ScalarUDF, cast};
use datafusion_spark::function::hash;

use super::{Call, Function, MANY};
use crate::columns::as_key;
use crate::error::{Result, refuse};
use crate::sql::coerce::described;
use crate::sql::typed::Typed;
use crate::sql::values::numbers::from_hex;

pub const FUNCTIONS: &[Function] = &[
    ("md5", 1..=1, |call| library(crypto::md5(), call.taking(&[Binary])?.arguments, Utf8)),
    ("sha sha1", 1..=1, |call| library(hash::sha1(), call.taking(&[Binary])?.arguments, Utf8)),
    ("sha2", 2..=2, |call| match call.constant_int(1)? {
        0 | 224 | 256 | 384 | 512 => library(hash::sha2(), call.taking(&[Binary, Int32])?.arguments, Utf8),
        bits => refuse!("sha2 takes 224, 256, 384 or 512 bits, not {bits}"),
    }),
    ("crc32", 1..=1, |call| library(hash::crc32(), call.taking(&[Binary])?.arguments, Int64)),
    ("xxhash64", 1..=MANY, |call| {
        library(hash::xxhash64(), call.arguments.into_iter().map(hashable).collect::<Result<_>>()?, Int64)
    }),
    ("hex", 1..=1, hex),
    ("unhex", 1..=1, |call| call.rows(&[Utf8], Binary, |row| Ok(from_hex(row.text(0))))),
    ("base64", 1..=1, |call| call.rows(&[Binary], Utf8, |row| Ok(base64(row.bytes(0))))),
];

fn library(function: Arc<ScalarUDF>, arguments: Vec<Typed>, returns: DataType) -> Result<Typed> {
    Typed::native(arguments, returns.clone(), |arguments| cast(function.call(arguments), returns))
}

fn hashable(value: Typed) -> Result<Typed> {
    match value.data_type.clone() {
        float @ (Float32 | Float64) => Typed::safe_kernel(vec![value], float, |value| Ok(as_key(&value[0].values))),
        Boolean | Int8 | Int16 | Int32 | Int64 | Decimal128(..=18, _) | Utf8 | Binary | Date32 | Timestamp(..) => {
            Ok(value)
        }
        other => refuse!("xxhash64 of {} is not supported", described(&other)),
    }
}

fn hex(call: Call) -> Result<Typed> {
    match call.type_of(0) {
        Utf8 | Binary => {
            call.rows(&[], Utf8, |row| Ok(row.bytes(0).iter().map(|byte| format!("{byte:02X}")).collect::<String>()))
        }
        number if number.is_numeric() => call.rows(&[Int64], Utf8, |row| Ok(format!("{:X}", row.int(0)))),
        _ => hex(call.taking(&[Utf8])?),
    }
}

/// In lines of 76 characters, as for MIME.
fn base64(bytes: &[u8]) -> String {
    const DIGITS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let group = |three: &[u8]| {
        let bits = three.iter().zip([16, 8, 0]).fold(0, |bits, (byte, shift)| bits | usize::from(*byte) << shift);
        [0, 1, 2, 3].map(|at| if at <= three.len() { char::from(DIGITS[bits >> (18 - 6 * at) & 63]) } else { '=' })
    };
    bytes.chunks(57).map(|line| line.chunks(3).flat_map(group).collect()).collect::<Vec<String>>().join("\r\n")
}
