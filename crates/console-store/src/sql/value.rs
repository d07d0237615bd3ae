//! A statement's parameters.

use std::borrow::Cow;

use rusqlite::{
    ToSql,
    types::{ToSqlOutput, ValueRef},
};

/// Even NULL has a type, which PostgreSQL cannot always work out from the statement.
#[derive(Debug, Clone)]
pub enum Value<'a> {
    Bool(Option<bool>),
    Integer(Option<i64>),
    Text(Option<Cow<'a, str>>),
    Blob(Option<Cow<'a, [u8]>>),
}

pub trait Param {
    const NULL: Value<'static>;

    fn value(&self) -> Value<'_>;
}

pub trait Params {
    fn values(&self) -> Vec<Value<'_>>;
}

macro_rules! param {
    ($variant:ident, $it:ident => $value:expr, $($type:ty),+) => {$(
        impl Param for $type {
            const NULL: Value<'static> = Value::$variant(None);

            fn value(&self) -> Value<'_> {
                let $it = self;
                Value::$variant(Some($value))
            }
        }
    )+};
}

param!(Bool, it => *it, bool);
param!(Integer, it => i64::from(*it), u32);
param!(Integer, it => *it, i64);
param!(Text, it => Cow::Borrowed(it), str, String);
param!(Blob, it => Cow::Borrowed(it), [u8], [u8; 32]);

impl<T: Param + ?Sized> Param for &T {
    const NULL: Value<'static> = T::NULL;

    fn value(&self) -> Value<'_> {
        T::value(self)
    }
}

impl<T: Param> Param for Option<T> {
    const NULL: Value<'static> = T::NULL;

    fn value(&self) -> Value<'_> {
        self.as_ref().map_or(T::NULL, T::value)
    }
}

impl Params for [bool; 0] {
    fn values(&self) -> Vec<Value<'_>> {
        Vec::new()
    }
}

impl Params for Vec<Value<'_>> {
    fn values(&self) -> Vec<Value<'_>> {
        self.clone()
    }
}

macro_rules! arrays {
    ($($count:literal)+) => {$(
        impl<T: Param> Params for [T; $count] {
            fn values(&self) -> Vec<Value<'_>> {
                self.iter().map(T::value).collect()
            }
        }
    )+};
}

arrays!(1 2 3 4 5);

/// For tuples of these types, and for each shorter one down to pairs.
macro_rules! tuples {
    ($last:ident $value:ident) => {};
    ($first:ident $head:ident $($type:ident $value:ident)+) => {
        impl<$first: Param, $($type: Param),+> Params for ($first, $($type),+) {
            fn values(&self) -> Vec<Value<'_>> {
                let ($head, $($value),+) = self;
                vec![$head.value(), $($value.value()),+]
            }
        }
        tuples!($($type $value)+);
    };
}

tuples!(A a B b C c D d E e F f G g H h I i J j K k);

impl From<String> for Value<'_> {
    fn from(text: String) -> Self {
        Self::Text(Some(text.into()))
    }
}

impl From<i64> for Value<'_> {
    fn from(number: i64) -> Self {
        Self::Integer(Some(number))
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        let value = match self {
            Self::Bool(it) => it.map(|it| ValueRef::Integer(it.into())),
            Self::Integer(it) => it.map(ValueRef::Integer),
            Self::Text(it) => it.as_deref().map(ValueRef::from),
            Self::Blob(it) => it.as_deref().map(ValueRef::Blob),
        };
        Ok(ToSqlOutput::Borrowed(value.unwrap_or(ValueRef::Null)))
    }
}
