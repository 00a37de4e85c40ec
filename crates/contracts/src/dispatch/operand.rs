//! What a kernel is given.

use blockquant::{Context, Format, Matrix, View, bf16, f16};
use bytemuck::{Pod, cast_slice, try_cast_slice, try_cast_slice_mut};

use crate::fkc::{Dtype, Flag, Layout};
use crate::{Error, KernelError, Type};

/// The code behind a contract. It must fill its output, and is called only as the contract allows.
pub trait Kernel: Fn(&mut Context, Call, Out) -> Result<(), KernelError> + Send + Sync {}

impl<F: Fn(&mut Context, Call, Out) -> Result<(), KernelError> + Send + Sync> Kernel for F {}

/// The operands of a call.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Call<'a> {
    /// In the contract's order.
    pub inputs: &'a [Operand<'a>],
    /// For `Permute`: the input's axis for each of the result's.
    pub axes: &'a [usize],
}

/// The place for a result: contiguous, and of exactly its size.
#[derive(Debug)]
#[non_exhaustive]
pub struct Out<'a> {
    /// What it is to hold.
    pub kind: Type,
    /// Its bytes.
    pub bytes: &'a mut [u8],
}

impl<'a> Out<'a> {
    /// Its elements.
    pub fn elements<T: Element>(self) -> Result<&'a mut [T], KernelError> {
        let elements = try_cast_slice_mut(self.bytes).ok().filter(|_| self.kind.dtype() == T::DTYPE);
        elements.ok_or_else(|| format!("the output is {}, not {}", self.kind, T::DTYPE).into())
    }
}

/// A type that operands and results can have.
pub trait Element: Pod + Send + Sync {
    /// FKC's name for it.
    const DTYPE: Dtype;
    #[doc(hidden)]
    fn view<'a>(operand: &Operand<'a>) -> Option<View<'a, Self>>;
    #[doc(hidden)]
    fn operand(view: View<'_, Self>) -> Operand<'_>;
}

/// Evaluates `$body` with `$type` as the element of a [`Dtype`], or else `$other`.
macro_rules! with_element {
    ($dtype:expr, $type:ident => $body:expr, else $other:expr) => {
        with_element!($dtype, $type => $body, else $other,
            F32 f32, F64 f64, F16 blockquant::f16, BF16 blockquant::bf16, U32 u32, U8 u8)
    };
    ($dtype:expr, $type:ident => $body:expr, else $other:expr, $($name:ident $element:ty),*) => {
        match $dtype {
            $($crate::fkc::Dtype::$name => {
                type $type = $element;
                $body
            })*
            _ => $other,
        }
    };
}
pub(crate) use with_element;

macro_rules! operands {
    ($($name:ident $type:ty),*) => {
        /// A borrowed tensor. A [`View`] or a [`Matrix`] converts to one.
        #[derive(Clone, Copy, Debug)]
        #[non_exhaustive]
        pub enum Operand<'a> {
            $(#[doc = concat!("Of `", stringify!($type), "`.")] $name(View<'a, $type>),)*
            /// Of blocks, with the bytes of a row as the last axis.
            Blocks(Format, View<'a, u8>),
            /// Weights `[N, K]`, perhaps prepared.
            Matrix(&'a Matrix<'a>),
            /// Experts `[E, N, K]`, perhaps prepared.
            Experts(&'a [Matrix<'a>]),
        }

        $(impl Element for $type {
            const DTYPE: Dtype = Dtype::$name;

            #[inline]
            fn view<'a>(operand: &Operand<'a>) -> Option<View<'a, Self>> {
                if let Operand::$name(view) = operand { Some(*view) } else { None }
            }

            #[inline]
            fn operand(view: View<'_, Self>) -> Operand<'_> {
                Operand::$name(view)
            }
        })*

        impl<'a> Operand<'a> {
            /// Calls `with` with its type, its shape as it is stored, and its layout.
            #[inline]
            pub(crate) fn describe<R>(&self, with: impl FnOnce(Type, &[usize], Awkward) -> R) -> R {
                let mut sizes = [0; 3];
                let (kind, shape, layout) = match self {
                    $(Self::$name(view) => (Type::Plain(Dtype::$name), view.shape(), Awkward::of(view)),)*
                    Self::Blocks(format, view) => (Type::Blocks(*format), view.shape(), Awkward::of(view)),
                    Self::Matrix(matrix) => {
                        sizes[1..].copy_from_slice(&matrix.shape());
                        (matrix.format().into(), &sizes[1..], Awkward::PREPARED)
                    }
                    Self::Experts(experts) => {
                        let first = experts.first();
                        sizes[0] = experts.len();
                        sizes[1..].copy_from_slice(&first.map_or([0; 2], Matrix::shape));
                        (first.map_or(Type::F32, |first| first.format().into()), &sizes[..], Awkward::PREPARED)
                    }
                };
                with(kind, shape, layout)
            }

            /// Its bytes, if it is contiguous and not a [`Matrix`].
            #[inline]
            pub fn bytes(&self) -> Result<&'a [u8], KernelError> {
                let bytes = match self {
                    $(Self::$name(view) => view.as_slice().map(cast_slice),)*
                    Self::Blocks(_, view) => view.as_slice(),
                    Self::Matrix(_) | Self::Experts(_) => None,
                };
                bytes.ok_or_else(|| "the operand is not contiguous".into())
            }
        }
    };
}
operands!(F32 f32, F64 f64, F16 f16, BF16 bf16, U32 u32, U8 u8);

impl<'a> Operand<'a> {
    /// Values as a file stores them, given their shape. Floats must be aligned.
    pub fn stored(format: Format, bytes: &'a [u8], shape: &[usize]) -> Result<Self, Error> {
        let mut stored = shape.to_vec();
        if let (Type::Blocks(_), Some(row)) = (format.into(), stored.last_mut()) {
            *row = format.bytes_for(*row)?;
        }
        Self::contiguous(format.into(), bytes, &stored)
    }

    /// Here the rows of blocks count bytes.
    pub(crate) fn contiguous(kind: Type, bytes: &'a [u8], shape: &[usize]) -> Result<Self, Error> {
        let unfit = || Error::BadCall(format!("the bytes are not whole, aligned elements of {kind}"));
        match kind {
            Type::Blocks(format) => Ok(Self::Blocks(format, View::new(bytes, shape)?)),
            Type::Plain(dtype) => with_element!(dtype, T => {
                let elements = if bytes.is_empty() { &[] } else { try_cast_slice(bytes).map_err(|_| unfit())? };
                Ok(View::<T>::new(elements, shape)?.into())
            }, else Err(unfit())),
        }
    }

    /// What its elements are.
    #[inline]
    pub fn kind(&self) -> Type {
        self.describe(|kind, _, _| kind)
    }

    /// The format that its elements are in.
    #[inline]
    pub fn format(&self) -> Result<Format, KernelError> {
        self.kind().format().ok_or_else(|| format!("{} is not a format", self.kind()).into())
    }

    /// Its shape, which counts values.
    pub fn shape(&self) -> Result<Vec<usize>, Error> {
        let mut shape = self.describe(|_, shape, _| shape.to_vec());
        if let (Self::Blocks(format, _), Some(row)) = (self, shape.last_mut()) {
            *row = format.values_in(*row)?;
        }
        Ok(shape)
    }

    /// The length of the last axis, as it is stored.
    #[inline]
    pub(crate) fn row_len(&self) -> usize {
        self.describe(|_, shape, _| shape.last().copied().unwrap_or(1))
    }

    /// Its elements.
    #[inline]
    pub fn view<T: Element>(&self) -> Result<View<'a, T>, KernelError> {
        T::view(self).ok_or_else(|| format!("the operand is {}, not {}", self.kind(), T::DTYPE).into())
    }

    /// Its elements, if they are contiguous.
    #[inline]
    pub fn elements<T: Element>(&self) -> Result<&'a [T], KernelError> {
        self.view()?.as_slice().ok_or_else(|| "the operand is not contiguous".into())
    }
}

impl<'a, T: Element> From<View<'a, T>> for Operand<'a> {
    #[inline]
    fn from(view: View<'a, T>) -> Self {
        T::operand(view)
    }
}

impl<'a> From<&'a Matrix<'a>> for Operand<'a> {
    fn from(matrix: &'a Matrix<'a>) -> Self {
        Self::Matrix(matrix)
    }
}

/// A set of ways in which an operand differs from a plain array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Awkward(u8);

impl Awkward {
    pub const NONE: Self = Self(0);
    pub const PREPARED: Self = Self(1 << 4);
    /// Any that a copy mends.
    pub const STRIDES: Self = Self(Self::PREPARED.0 - 1);
    const NAMES: [&str; 5] = ["strided", "broadcast", "offset", "reversed", "prepared"];

    #[inline]
    fn from_flags(flags: [bool; 5]) -> Self {
        Self(flags.iter().rev().fold(0, |bits, &flag| bits << 1 | u8::from(flag)))
    }

    #[inline]
    fn of<T>(view: &View<T>) -> Self {
        if view.as_slice().is_some() {
            return Self::from_flags([false, false, view.offset() > 0, false, false]);
        }
        let mut strides =
            view.shape().iter().zip(view.strides()).filter(|(size, _)| **size > 1).map(|axis| *axis.1);
        let broadcast = strides.clone().any(|stride| stride == 0);
        Self::from_flags([true, broadcast, view.offset() > 0, strides.any(|stride| stride < 0), false])
    }

    pub fn accepted_by(layout: &Layout) -> Self {
        let Layout { strided, broadcast_stride0, start_offset, reverse_strides, prepared, .. } = *layout;
        let flags = [strided, broadcast_stride0, start_offset, reverse_strides, prepared];
        Self::from_flags(flags.map(|flag| flag == Flag::Accepted))
    }

    #[inline]
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn name(self) -> String {
        let names = Self::NAMES.iter().enumerate().filter(|(bit, _)| self.0 >> bit & 1 == 1);
        Vec::from_iter(names.map(|(_, name)| *name)).join(" and ")
    }
}
