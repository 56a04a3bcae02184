//! MessagePack as Go writes it, read into JSON's values.

use std::io;
use std::time::{SystemTime, UNIX_EPOCH};

use rmp::Marker;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The decoder counts two for each level.
const MAX_DEPTH: usize = 128;
const MAX_MESSAGE_BYTES: u64 = 256 << 20;

/// Go counts from the year 1.
const SECONDS_BEFORE_1970: u64 = 62_135_596_800;

/// The next message. Nothing frames it, so its length follows from its content.
pub async fn read(reader: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Value> {
    let (mut bytes, mut values_left) = (Vec::new(), 1_u64);
    while values_left > 0 {
        let marker = reader.read_u8().await?;
        bytes.push(marker);
        let (width, mut count, values_each) = shape(Marker::from_u8(marker))?;
        for _ in 0..width {
            let byte = reader.read_u8().await?;
            bytes.push(byte);
            count = count << 8 | u64::from(byte);
        }
        values_left = values_left - 1 + count * values_each;
        let length = if values_each == 0 { count } else { 0 };
        if bytes.len() as u64 + length + values_left > MAX_MESSAGE_BYTES {
            return Err(io::Error::other("a message is too large"));
        }
        if length > 0 && (&mut *reader).take(length).read_to_end(&mut bytes).await? as u64 != length
        {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    rmpv::decode::read_value_with_max_depth(&mut &bytes[..], MAX_DEPTH)
        .map(to_json)
        .map_err(io::Error::other)
}

/// How many bytes hold the count, or else the count; and how many values each counts, or 0 if it counts bytes.
fn shape(marker: Marker) -> io::Result<(u8, u64, u64)> {
    use Marker::*;
    Ok(match marker {
        Null | True | False | FixPos(_) | FixNeg(_) => (0, 0, 0),
        U8 | I8 => (0, 1, 0),
        U16 | I16 => (0, 2, 0),
        U32 | I32 | F32 => (0, 4, 0),
        U64 | I64 | F64 => (0, 8, 0),
        FixStr(count) => (0, count.into(), 0),
        Str8 | Bin8 => (1, 0, 0),
        Str16 | Bin16 => (2, 0, 0),
        Str32 | Bin32 => (4, 0, 0),
        FixArray(count) => (0, count.into(), 1),
        Array16 => (2, 0, 1),
        Array32 => (4, 0, 1),
        FixMap(count) => (0, count.into(), 2),
        Map16 => (2, 0, 2),
        Map32 => (4, 0, 2),
        _ => return Err(io::Error::other("a message is not MessagePack as Nomad writes it")),
    })
}

/// Go writes nil for much that is empty, so those fields are left out. Bytes that are not text
/// become a list of numbers, and a whole float an integer.
fn to_json(value: rmpv::Value) -> Value {
    use rmpv::Value::*;
    let text = |bytes| {
        std::string::String::from_utf8(bytes)
            .map_or_else(|it| it.into_bytes().into(), Value::String)
    };
    let float = |it: f64| it.to_string().parse::<i64>().map_or(it.into(), Value::from);
    match value {
        Nil | Ext(..) => Value::Null,
        Boolean(it) => it.into(),
        Integer(it) => it.as_i64().map_or_else(|| it.as_u64().into(), Value::from),
        F32(it) => float(it.into()),
        F64(it) => float(it),
        String(it) => text(it.into_bytes()),
        Binary(it) => text(it),
        Array(items) => items.into_iter().map(to_json).collect(),
        Map(fields) => {
            let set = fields.into_iter().filter(|(_, value)| !value.is_nil());
            set.filter_map(|(key, value)| Some((key.as_str()?.to_owned(), to_json(value))))
                .collect()
        }
    }
}

/// The error names no value, since that may be a secret.
pub fn decode<T: DeserializeOwned>(value: Value) -> Result<T, String> {
    serde_json::from_value(value).map_err(|error| {
        let words = error.to_string();
        let expected = words.rsplit_once(", expected ").map_or("another value", |(_, it)| it);
        format!(
            "a server's message has a field that Piton cannot read, where it expects {expected}"
        )
    })
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    // Only a writer could fail, and a vector does not.
    rmp_serde::to_vec_named(message).unwrap_or_default()
}

pub async fn write(writer: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    writer.write_all(bytes).await?;
    writer.flush().await
}

/// Go's `[]byte`.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "TextOrNumbers")]
pub struct Bytes(pub Vec<u8>);

#[derive(Deserialize)]
#[serde(untagged)]
enum TextOrNumbers {
    Text(String),
    Numbers(Vec<u8>),
}

impl From<TextOrNumbers> for Bytes {
    fn from(read: TextOrNumbers) -> Self {
        match read {
            TextOrNumbers::Text(text) => Self(text.into()),
            TextOrNumbers::Numbers(bytes) => Self(bytes),
        }
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

/// Go's `time.Time`: a version, seconds, nanoseconds, and -1 for UTC.
pub fn time(at: SystemTime) -> Bytes {
    let since = at.duration_since(UNIX_EPOCH).unwrap_or_default();
    let seconds = since.as_secs().saturating_add(SECONDS_BEFORE_1970);
    Bytes(
        [&[1][..], &seconds.to_be_bytes(), &since.subsec_nanos().to_be_bytes(), &[0xff, 0xff]]
            .concat(),
    )
}

pub fn unix_nanos(at: SystemTime) -> i64 {
    at.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::io::BufReader;

    use super::*;

    #[tokio::test]
    async fn messages_are_found_however_they_are_cut() {
        let first = json!({ "A": ["x".repeat(300), 70000, -1, 1.5, { "B": [] }], "C": true });
        let bytes = [
            encode(&first),
            encode(&json!({ "Nil": null, "Whole": 2.0 })),
            encode(&Bytes(vec![0xff])),
        ]
        .concat();
        for capacity in 1..40 {
            let mut reader = BufReader::with_capacity(capacity, &bytes[..]);
            for expected in [first.clone(), json!({ "Whole": 2 }), json!([255])] {
                assert_eq!(read(&mut reader).await.unwrap(), expected, "{capacity}");
            }
            assert!(read(&mut reader).await.is_err());
        }
    }

    #[tokio::test]
    async fn no_bytes_cause_a_panic_and_endless_nesting_is_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let bytes: Vec<_> = (0..random.usize(..40)).map(|_| random.u8(..)).collect();
            _ = read(&mut &bytes[..]).await;
        }
        assert!(read(&mut &[vec![0x91; 100_000], vec![0]].concat()[..]).await.is_err());
    }

    #[test]
    fn an_error_quotes_no_value() {
        assert!(!decode::<u8>(json!("hunter2")).unwrap_err().contains("hunter2"));
    }
}
