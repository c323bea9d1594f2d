//! Storage's errors: outages told from missing data, and without the signatures that requests and answers carry.

use std::io::ErrorKind;
use std::sync::LazyLock;

use regex::Regex;

use crate::error::Error;
use crate::waiting::sqlite_failure;

/// A URL's query can be a signature, and an XML answer can repeat the request's headers after its message.
static SECRETS: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let answer = r"(?:<\?xml[^>]*>\s*)?<Error>.*?<Code>([^<]*)</Code>(?:.*?<Message>([^<]*)</Message>)?.*?</Error>";
    Regex::new(&format!(r"(?s)(https?://[^\s?]*)\?\S*|{answer}")).ok()
});

type Cause = dyn std::error::Error + 'static;

/// `None` if this layer does not say.
fn is_outage(error: &Cause) -> Option<bool> {
    use ErrorKind::{InvalidData, InvalidInput, NotADirectory, NotFound, UnexpectedEof};
    match (error.downcast_ref(), error.downcast_ref::<std::io::Error>(), error.downcast_ref()) {
        (Some(error), ..) => Some(!matches!(error, &object_store::Error::NotFound { .. })),
        (_, Some(error), _) => {
            Some(![NotFound, NotADirectory, UnexpectedEof, InvalidData, InvalidInput].contains(&error.kind()))
        }
        (.., Some(delta_kernel::Error::ObjectStore(error))) => is_outage(error),
        (.., Some(delta_kernel::Error::IOError(error))) => is_outage(error),
        (.., Some(delta_kernel::Error::Backtraced { source, .. })) => is_outage(&**source),
        _ => error.source().and_then(is_outage),
    }
}

/// By the system's words, which are all that some libraries pass on.
fn way_out(text: &str) -> &'static str {
    let has = |causes: &[&str]| causes.iter().any(|cause| text.contains(cause));
    match () {
        () if has(&["No space left", "quota exceeded", "disk is full"]) => "; free some space and try again",
        () if has(&["Permission denied", "Read-only file", "readonly database"]) => "; check the folder's permissions",
        () => "",
    }
}

fn failure(error: &Cause) -> Error {
    let mut text = error.to_string();
    // Such as "connection refused", which the layers above it leave out.
    if let Some(cause) = std::iter::successors(error.source(), |error| error.source()).last().map(|it| it.to_string())
        && !text.contains(&cause)
    {
        text = format!("{text}: {cause}");
    }
    let kept =
        |found: &regex::Captures| found.iter().skip(1).flatten().map(|it| it.as_str()).collect::<Vec<_>>().join(": ");
    let text = SECRETS.as_ref().map(|secrets| secrets.replace_all(&text, kept).into_owned()).unwrap_or_default();
    let text = format!("{text}{}", way_out(&text));
    if is_outage(error) == Some(true) { Error::Unavailable(text) } else { Error::Failed(text) }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let cause = format!("the workspace's registry cannot be used: {error}{}", way_out(&error.to_string()));
        sqlite_failure(&error, cause)
    }
}

macro_rules! failures_from {
    ($($source:ty),*) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                failure(&error)
            }
        }
    )*};
}
failures_from!(
    std::io::Error,
    parquet::errors::ParquetError,
    object_store::Error,
    delta_kernel::Error,
    deltalake::DeltaTableError
);
