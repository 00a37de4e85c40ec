//! Metadata values, and their bytes in a file.

use std::fmt;

use bstr::BString;
use bytemuck::pod_read_unaligned;

use crate::Fault;
use crate::input::Input;

macro_rules! values {
    ($($name:ident = $code:literal, $type:ty, $label:literal;)*) => {
        /// The type of a [`Value`]. The discriminant is its code in a file.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs)]
        pub enum Kind {
            $($name = $code,)*
            String = 8,
            Array = 9,
        }

        /// A metadata value, exactly as it is stored: strings need not be UTF-8, and a `Bool` is any
        /// byte, true unless it is zero.
        #[derive(Clone, Debug, PartialEq)]
        #[allow(missing_docs)]
        pub enum Value {
            $($name($type),)*
            String(BString),
            Array(Array),
        }

        impl Kind {
            /// The name in lower case.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => $label,)*
                    Self::String => "string",
                    Self::Array => "array",
                }
            }

            fn read(input: &mut Input) -> Result<Self, Fault> {
                match input.number::<u32>()? {
                    $($code => Ok(Self::$name),)*
                    8 => Ok(Self::String),
                    9 => Ok(Self::Array),
                    other => Err(Fault::ValueType(other)),
                }
            }

            fn size(self) -> Option<usize> {
                match self {
                    $(Self::$name => Some(size_of::<$type>()),)*
                    Self::String | Self::Array => None,
                }
            }

            /// Takes one element off the front of bytes that have been validated.
            fn take(self, bytes: &mut &[u8]) -> Option<Value> {
                Some(match self {
                    $(Self::$name => Value::$name(pod_read_unaligned(bytes.split_off(..size_of::<$type>())?)),)*
                    Self::String | Self::Array => {
                        let len: u64 = pod_read_unaligned(bytes.split_off(..8)?);
                        Value::String(bytes.split_off(..len as usize)?.into())
                    }
                })
            }
        }

        impl Value {
            /// The value's type.
            pub fn kind(&self) -> Kind {
                match self {
                    $(Self::$name(_) => Kind::$name,)*
                    Self::String(_) => Kind::String,
                    Self::Array(_) => Kind::Array,
                }
            }

            fn write_content(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$name(number) => out.extend(number.to_le_bytes()),)*
                    Self::String(text) => write_string(text, out),
                    Self::Array(array) => {
                        out.extend((array.kind as u32).to_le_bytes());
                        out.extend((array.len as u64).to_le_bytes());
                        out.extend_from_slice(&array.bytes);
                    }
                }
            }
        }

        /// Strings are quoted and escaped; of an array, only the type and length are shown.
        impl fmt::Display for Value {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$name(number) if Kind::$name != Kind::Bool => write!(f, "{number:?}"),)*
                    Self::String(text) => write!(f, "{text:?}"),
                    Self::Array(array) => write!(f, "{}[{}]", array.kind.name(), array.len),
                    truth => write!(f, "{}", *truth != Self::Bool(0)),
                }
            }
        }
    };
}

values! {
    U8 = 0, u8, "u8";
    I8 = 1, i8, "i8";
    U16 = 2, u16, "u16";
    I16 = 3, i16, "i16";
    U32 = 4, u32, "u32";
    I32 = 5, i32, "i32";
    F32 = 6, f32, "f32";
    Bool = 7, u8, "bool";
    U64 = 10, u64, "u64";
    I64 = 11, i64, "i64";
    F64 = 12, f64, "f64";
}

impl Value {
    /// The value of an integer of any width.
    pub fn as_integer(&self) -> Option<i128> {
        match *self {
            Self::U8(number) => Some(number.into()),
            Self::I8(number) => Some(number.into()),
            Self::U16(number) => Some(number.into()),
            Self::I16(number) => Some(number.into()),
            Self::U32(number) => Some(number.into()),
            Self::I32(number) => Some(number.into()),
            Self::U64(number) => Some(number.into()),
            Self::I64(number) => Some(number.into()),
            _ => None,
        }
    }

    /// The value of an integer that is not negative.
    pub fn as_count(&self) -> Option<u64> {
        self.as_integer()?.try_into().ok()
    }

    /// Reads a type code and the value after it.
    pub(crate) fn read(input: &mut Input) -> Result<Self, Fault> {
        match Kind::read(input)? {
            Kind::String => Ok(Self::String(input.string()?.into())),
            Kind::Array => {
                let (kind, len) = (Kind::read(input)?, input.number()?);
                Ok(Self::Array(Array::read(input, kind, len)?))
            }
            kind => Array::read(input, kind, 1)?.iter().next().ok_or(Fault::ValueType(kind as u32)),
        }
    }

    /// Writes the type code and the value.
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        out.extend((self.kind() as u32).to_le_bytes());
        self.write_content(out);
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

pub(crate) fn write_string(text: &[u8], out: &mut Vec<u8>) {
    out.extend((text.len() as u64).to_le_bytes());
    out.extend_from_slice(text);
}

/// Values of one type. They stay in their stored form, so a vocabulary is one allocation.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    kind: Kind,
    len: usize,
    bytes: Vec<u8>,
}

impl Array {
    /// Collects values that are all of type `kind`.
    pub fn new(kind: Kind, values: impl IntoIterator<Item = Value>) -> Result<Self, Fault> {
        if kind == Kind::Array {
            return Err(Fault::NestedArray);
        }
        let mut array = Self { kind, len: 0, bytes: Vec::new() };
        for value in values {
            if value.kind() != kind {
                return Err(Fault::MixedArray);
            }
            value.write_content(&mut array.bytes);
            array.len += 1;
        }
        Ok(array)
    }

    /// The type of the elements.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The elements, in order.
    pub fn iter(&self) -> impl Iterator<Item = Value> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || self.kind.take(&mut rest))
    }

    fn read(input: &mut Input, kind: Kind, len: u64) -> Result<Self, Fault> {
        let mut bytes = Vec::new();
        match kind.size() {
            Some(size) => input.append(len.saturating_mul(size as u64), &mut bytes)?,
            None if kind == Kind::Array => return Err(Fault::NestedArray),
            None => {
                Fault::check_limit("an array's length", len, crate::MAX_HEADER_BYTES / 8)?;
                for _ in 0..len {
                    let string_len: u64 = input.number()?;
                    bytes.extend(string_len.to_le_bytes());
                    input.append(string_len, &mut bytes)?;
                }
            }
        }
        Ok(Self { kind, len: len as usize, bytes })
    }
}
