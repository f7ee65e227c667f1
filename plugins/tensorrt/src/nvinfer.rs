//! The members of TensorRT's enumerations that the lowering uses, as `NvInfer.h` numbers them.

use tenon_plugin_api::DType;

use crate::network::Argument;

macro_rules! enumerations {
    ($($name:ident { $($variant:ident: $cpp:ident = $value:literal),+ $(,)? })+) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($variant = $value),+ }

        impl From<$name> for Argument {
            fn from(member: $name) -> Self {
                let name = match member {
                    $($name::$variant => concat!(stringify!($name), "::", stringify!($cpp)),)+
                };
                Self::Member { name, value: member as i32 }
            }
        }
    )+};
}

enumerations! {
    DataType {
        Float: kFLOAT = 0, Half: kHALF = 1, Int8: kINT8 = 2, Int32: kINT32 = 3, Bool: kBOOL = 4,
        Uint8: kUINT8 = 5, Bf16: kBF16 = 7, Int64: kINT64 = 8,
    }
    ActivationType {
        Relu: kRELU = 0, Sigmoid: kSIGMOID = 1, Tanh: kTANH = 2, LeakyRelu: kLEAKY_RELU = 3,
        Elu: kELU = 4, Softplus: kSOFTPLUS = 7, Clip: kCLIP = 8, HardSigmoid: kHARD_SIGMOID = 9,
        GeluErf: kGELU_ERF = 12, GeluTanh: kGELU_TANH = 13,
    }
    UnaryOperation {
        Exp: kEXP = 0, Log: kLOG = 1, Sqrt: kSQRT = 2, Recip: kRECIP = 3, Abs: kABS = 4,
        Neg: kNEG = 5, Sin: kSIN = 6, Cos: kCOS = 7, Tan: kTAN = 8, Sinh: kSINH = 9,
        Cosh: kCOSH = 10, Asin: kASIN = 11, Acos: kACOS = 12, Atan: kATAN = 13, Asinh: kASINH = 14,
        Acosh: kACOSH = 15, Atanh: kATANH = 16, Ceil: kCEIL = 17, Floor: kFLOOR = 18,
        Erf: kERF = 19, Not: kNOT = 20, Sign: kSIGN = 21, Round: kROUND = 22, IsNan: kISNAN = 24,
    }
    ElementWiseOperation {
        Sum: kSUM = 0, Prod: kPROD = 1, Max: kMAX = 2, Min: kMIN = 3, Sub: kSUB = 4, Div: kDIV = 5,
        Pow: kPOW = 6, FloorDiv: kFLOOR_DIV = 7, And: kAND = 8, Or: kOR = 9, Xor: kXOR = 10,
        Equal: kEQUAL = 11, Greater: kGREATER = 12, Less: kLESS = 13,
    }
    ReduceOperation { Sum: kSUM = 0, Prod: kPROD = 1, Max: kMAX = 2, Min: kMIN = 3, Avg: kAVG = 4 }
    TopKOperation { Max: kMAX = 0, Min: kMIN = 1 }
    MatrixOperation { None: kNONE = 0, Transpose: kTRANSPOSE = 1 }
    SampleMode { Wrap: kWRAP = 1, Clamp: kCLAMP = 2, Fill: kFILL = 3, Reflect: kREFLECT = 4 }
    GatherMode { Default: kDEFAULT = 0, Element: kELEMENT = 1, Nd: kND = 2 }
    ScatterMode { Element: kELEMENT = 0, Nd: kND = 1 }
    InterpolationMode { Nearest: kNEAREST = 0, Linear: kLINEAR = 1, Cubic: kCUBIC = 2 }
    ResizeCoordinateTransformation {
        AlignCorners: kALIGN_CORNERS = 0, Asymmetric: kASYMMETRIC = 1, HalfPixel: kHALF_PIXEL = 2,
    }
    ResizeSelector { Formula: kFORMULA = 0, Upper: kUPPER = 1 }
    ResizeRoundMode {
        HalfUp: kHALF_UP = 0, HalfDown: kHALF_DOWN = 1, Floor: kFLOOR = 2, Ceil: kCEIL = 3,
    }
}

impl DataType {
    /// TensorRT's name for a type, if it has the type.
    pub fn of(dtype: DType) -> Option<Self> {
        Some(match dtype {
            DType::F32 => Self::Float,
            DType::F16 => Self::Half,
            DType::BF16 => Self::Bf16,
            DType::I8 => Self::Int8,
            DType::I32 => Self::Int32,
            DType::I64 => Self::Int64,
            DType::U8 => Self::Uint8,
            DType::BOOL => Self::Bool,
            _ => return None,
        })
    }
}
