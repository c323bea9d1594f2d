//! Object storage's errors, without the signatures and tokens that requests and answers carry.

use std::sync::LazyLock;

use regex::Regex;

use crate::error::Error;

/// A URL's query can be a signature, and an XML answer can repeat the request's headers after its message.
static SECRETS: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let answer = r"(?:<\?xml[^>]*>\s*)?<Error>.*?<Code>([^<]*)</Code>(?:.*?<Message>([^<]*)</Message>)?.*?</Error>";
    Regex::new(&format!(r"(?s)(https?://[^\s?]*)\?\S*|{answer}")).ok()
});

fn failure(error: &dyn std::error::Error) -> Error {
    let mut text = error.to_string();
    // Such as "connection refused", which the layers above it leave out.
    if let Some(cause) = std::iter::successors(error.source(), |error| error.source()).last().map(|it| it.to_string())
        && !text.contains(&cause)
    {
        text = format!("{text}: {cause}");
    }
    let kept =
        |found: &regex::Captures| found.iter().skip(1).flatten().map(|it| it.as_str()).collect::<Vec<_>>().join(": ");
    Error::Failed(SECRETS.as_ref().map(|secrets| secrets.replace_all(&text, kept).into_owned()).unwrap_or_default())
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
failures_from!(object_store::Error, delta_kernel::Error, deltalake::DeltaTableError);
