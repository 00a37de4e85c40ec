//! What can be wrong with a bundle.

use std::fmt;

use serde::Serialize;

/// The name of a problem. Most are FKC's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub enum ProblemKind {
    /// The file cannot be read, or is not UTF-8.
    Unreadable,
    /// A limit of size or nesting is passed.
    TooLarge,
    /// The front matter is missing or wrong. Text before it is only a warning.
    MalformedFrontMatter,
    /// A section has no `fkc` block or several, or a block has no section.
    MalformedSection,
    /// A block is not YAML, or has a tag, an anchor, an alias, a merge key or a repeated key.
    MalformedYaml,
    /// A field is missing, or has a value that it cannot have.
    BadField,
    /// A field means nothing.
    UnknownField,
    /// Two kernels, or two operands, have one name.
    DuplicateName,
    /// The first line of a section's prose is not its blurb.
    BlurbMismatch,
    /// The operation is unknown, or is not given exactly once.
    UnknownOperation,
    /// The operands are those of another operation, or of none.
    OperationMismatch,
    /// The parameters belong to the other namespace, or to another operation.
    BadOpParamsVariant,
    /// A dtype, family or granularity is unknown.
    FdxTokenNotInTable,
    /// Operands have different lists of several dtypes.
    FanoutDtypeMismatch,
    /// The facts of a quantization are unknown, or contradict each other.
    QuantIncoherent,
    /// A scale lies both in the blocks and in an operand, or in an operand that does not exist.
    ScaleDoubleDeclared,
    /// The layout flags contradict each other.
    LayoutIncoherent,
    /// The strategy contradicts the layout flags.
    AwkwardStrategyIncoherent,
    /// A constraint is malformed. Prose among constraints is only a warning.
    UnparseableShapeConstraint,
    /// A constraint is missing, or does not say what it is meant to.
    SuspectConstraint,
    /// A rule or constraint names an operand that does not exist.
    UnknownRole,
    /// The shape rule does not give the shape of the result.
    ShapeRuleMismatch,
    /// A hint is unknown, or asks for more than a GGUF file gives.
    SuspectHint,
    /// The provenance of the cost is missing or unknown.
    CostProvenanceMissing,
    /// A declared cost has no formula.
    PlaceholderCost,
    /// A formula is malformed.
    CostExprParse,
    /// A formula cannot be evaluated, so that cost is unknown.
    CostExprEval,
    /// A formula gives less than the operation takes.
    CostUnderstated,
    /// A bound is negative, or the claims of determinism contradict each other.
    PrecisionIncoherent,
    /// The entry point is not in the link registry.
    UnknownEntryPoint,
    /// One entry point is registered twice under one key.
    DuplicateKernelRef,
}

/// An error or a warning, and its place.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Problem {
    /// Its name.
    pub kind: ProblemKind,
    /// The bundle's file.
    pub file: String,
    /// The line, counted from 1.
    pub line: usize,
    /// The kernel whose section it is in.
    pub kernel: Option<String>,
    /// What is wrong.
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {:?}: ", self.file, self.line, self.kind)?;
        self.kernel.iter().try_for_each(|kernel| write!(f, "{kernel}: "))?;
        f.write_str(&self.message)
    }
}

/// A problem at a line, in a file and a kernel that the caller knows.
pub(super) struct Fault(pub ProblemKind, pub usize, pub String);

/// The problems of one contract, each at a path such as `accept.inputs.0.layout`.
#[derive(Default)]
pub(super) struct Findings {
    pub errors: Vec<(ProblemKind, String, String)>,
    pub warnings: Vec<(ProblemKind, String, String)>,
}

impl Findings {
    pub fn error(&mut self, kind: ProblemKind, path: impl Into<String>, message: impl Into<String>) {
        self.errors.push((kind, path.into(), message.into()));
    }

    pub fn warn(&mut self, kind: ProblemKind, path: impl Into<String>, message: impl Into<String>) {
        self.warnings.push((kind, path.into(), message.into()));
    }
}
