"""Why the commonest blockers cannot be in an engine, and the rewrite that gets each one in.

The tests run the very code that is quoted here: ``before`` must be blocked for this reason, and
``after`` must give the same numbers in one engine.
"""

from typing import NamedTuple

from compiler.graph.snapshot import Node

PREFIXES = ("_", "linalg_", "special_", "native_")
SUFFIXES = ("_on_copies", "_", "_ex", "_like")
SMALL_LINALG = "examples/small_linalg.py"


class Rewrite(NamedTuple):
    before: str
    after: str
    """An expression, or statements that end by setting ``y``."""


class Remedy(NamedTuple):
    ops: str
    """The families that it is for, with spaces between them."""
    why: str
    """``{op}`` stands for the op."""
    advice: str
    rewrites: tuple[Rewrite, ...] = ()

    @property
    def text(self) -> str:
        forms = (f"For `{before}`, write `{after}`." for before, after in self.rewrites)
        return " ".join([self.advice, *forms])


def _remedy(ops: str, why: str, advice: str, *rewrites: tuple[str, str]) -> Remedy:
    return Remedy(ops, why, advice, tuple(map(Rewrite._make, rewrites)))


def _sized(what: str) -> str:
    return f"How many {what} depends on tensor data, so no engine can be built for that size."


RANDOM = "{op} draws random numbers, and an engine cannot follow torch's generator."
NO_FUNCTION = "TensorRT has no layer for the function {op}."
NO_SOLVER = "TensorRT has no layer that solves or factorises a matrix, as {op} does."
BY_ELIMINATION = (
    f"For a small matrix of fixed size, copy the function from trtviz's {SMALL_LINALG}."
)

ANY_DATA_SIZE = _remedy(
    "",
    _sized("elements {op} gives"),
    "Pad its result to a fixed size and carry a mask, or move it out of the exported module.",
)
FLOAT64 = _remedy(
    "",
    "",
    "If the model can bear float32, pass --narrow-float64, or compute in it. A tensor made from "
    "NumPy needs a .float().",
    ("x.double().softmax(-1).float()", "x.softmax(-1)"),
)
STILL_FLOAT64 = _remedy(
    "", "", "Narrowing leaves inputs, results and custom ops as they are. Make those float32."
)
SHORT_INTEGERS = _remedy(
    "",
    "",
    "Compute in int32, or in int64 for values of 2^31 and more.",
    ("(ids.short() * 2).long()", "(ids.int() * 2).long()"),
)
BY_DTYPE = {"float64": FLOAT64, **dict.fromkeys(["int16", "uint16", "uint32"], SHORT_INTEGERS)}

DATA_SIZES = (
    _remedy(
        "index masked_select",
        _sized("elements the mask selects"),
        "Compute on every element, and mask the result.",
        ("x[mask].max()", "torch.where(mask, x, -torch.inf).max()"),
        ("y[rows] = f(x[rows])", "y = torch.where(rows[:, None], f(x), y)"),
    ),
    _remedy(
        "nonzero nonzero_numpy argwhere where",
        _sized("indices {op} finds"),
        "Use the mask itself, or keep a fixed number k of indices, of which rows.sum() are real.",
        ("x[rows.nonzero()[:, 0]].sum(0)", "torch.where(rows[:, None], x, 0).sum(0)"),
        ("rows.nonzero()[:k, 0]", "(~rows).int().argsort(stable=True)[:k]"),
    ),
    _remedy(
        "unique unique2 unique_dim",
        _sized("distinct values there are"),
        "For ids below n, mark which of them occur.",
        ("x[ids.unique()].sum(0)", "(ids[:, None] == torch.arange(n)).any(0).float() @ x"),
    ),
    _remedy(
        "unique_consecutive",
        _sized("runs of equal values there are"),
        "Mark where each run starts.",
        (
            "ids.unique_consecutive(return_inverse=True)[1]",
            "(ids.diff(prepend=ids[:1]) != 0).cumsum(0)",
        ),
    ),
    _remedy(
        "bincount",
        _sized("bins {op} needs"),
        "For ids below n, compare with each bin.",
        ("torch.bincount(ids, minlength=n)", "(ids[:, None] == torch.arange(n)).sum(0)"),
    ),
    _remedy(
        "repeat_interleave",
        _sized("rows the counts add up to"),
        "Give one count as an int, or give their total, which must be fixed or follow from sizes.",
        (
            "x.repeat_interleave(counts, 0)",
            "x.repeat_interleave(counts, 0, output_size=total)",
        ),
    ),
    _remedy(
        "item local_scalar_dense",
        "item() and tolist() give Python a number that depends on tensor data, and an engine "
        "cannot stop for that.",
        "Pass sizes that never change as Python ints. Keep any other number as a tensor.",
        ("x / x.max().item()", "x / x.max()"),
        (
            "x[: length.item()].sum(0)",
            "torch.where(torch.arange(x.shape[0])[:, None] < length, x, 0).sum(0)",
        ),
    ),
    _remedy(
        "torchvision.nms",
        _sized("boxes non-maximum suppression keeps"),
        "Keep a fixed number of boxes, with a mask of the real ones: copy padded_nms from trtviz's "
        "examples/padded_nms.py. Or suppress after the exported module.",
    ),
)

OTHERS = (
    _remedy(
        "nonzero_static",
        "TensorRT has no layer that packs indices to a fixed length, as {op} does.",
        "Look each place of the result up in a running count.",
        (
            "torch.nonzero_static(rows, size=k)[:, 0]",
            "at = torch.searchsorted(rows.cumsum(0), torch.arange(k), right=True); "
            "y = torch.where(at < rows.shape[0], at, -1)",
        ),
    ),
    _remedy(
        "dropout feature_dropout alpha_dropout feature_alpha_dropout rrelu rrelu_with_noise",
        "{op} is in training mode, so it draws random numbers, which an engine cannot.",
        "Call eval() before you export. F.dropout ignores that unless it is given "
        "training=self.training.",
    ),
    _remedy(
        "batch_norm batch_norm_legit batch_norm_legit_functional batch_norm_with_update",
        "{op} is in training mode, so it uses and updates the statistics of each batch.",
        "Call eval() before you export.",
    ),
    _remedy(
        "rand randn randint randperm normal normal_functional uniform random exponential cauchy "
        "geometric log_normal poisson binomial standard_gamma sample_dirichlet",
        RANDOM,
        "Draw them outside the model, and pass them in as an input.",
        ("x + torch.randn_like(x)", "x + noise"),
    ),
    _remedy(
        "bernoulli",
        RANDOM,
        "Pass in uniform = torch.rand_like(p) as an input.",
        ("torch.bernoulli(p)", "(uniform < p).float()"),
    ),
    _remedy(
        "multinomial",
        RANDOM,
        "Pass in waits = torch.empty_like(p).exponential_() as an input.",
        ("torch.multinomial(p, k)", "(p / waits).topk(k).indices"),
    ),
    _remedy(
        "solve solve_triangular triangular_solve cholesky_solve inv inverse cholesky_inverse",
        NO_SOLVER,
        BY_ELIMINATION,
        ("torch.linalg.solve_triangular(a, x, upper=True)", "solve(a.triu(), x)"),
    ),
    _remedy(
        "det logdet slogdet", NO_SOLVER, BY_ELIMINATION, ("a.logdet()", "determinant(a).log()")
    ),
    _remedy("cholesky", NO_SOLVER, BY_ELIMINATION, ("torch.linalg.cholesky(a)", "cholesky(a)")),
    _remedy(
        "pinv pinverse lstsq",
        NO_SOLVER,
        f"{BY_ELIMINATION} The columns must be far from dependent.",
        ("torch.linalg.pinv(tall)", "solve(tall.mT @ tall, tall.mT)"),
    ),
    _remedy(
        "svd svdvals eig eigh eigvals eigvalsh qr geqrf lu lu_factor lu_solve lu_unpack ldl_factor "
        "ldl_solve matrix_rank matrix_norm nuclear_norm cond matrix_exp householder_product ormqr "
        "tensorinv tensorsolve",
        NO_SOLVER,
        "If the matrix is the same in every call, make it a buffer: lowering then computes this "
        "once. If not, move this step before or after the exported module.",
    ),
    _remedy(
        "lgamma mvlgamma",
        NO_FUNCTION,
        "Use Stirling's series, for x > 0.",
        (
            "torch.lgamma(x)",
            "z = x + 4; y = (z - 4.5) * z.log() - z + 0.9189385 + 1 / (12 * z) - 1 / (360 * z**3) "
            "- (x / z * (1 - 3 / z) * (1 - 2 / z) * (1 - 1 / z)).log()",
        ),
    ),
    _remedy(
        "polygamma zeta igamma igammac gammainc gammaincc airy_ai",
        NO_FUNCTION,
        "Approximate it with a polynomial or a table over the range that the model needs, or "
        "write a converter: `trtviz scaffold` starts one.",
    ),
    _remedy(
        "mode",
        "TensorRT has no layer that finds the commonest value.",
        "For ids below n, count each.",
        ("ids.mode().values", "(ids[:, None] == torch.arange(n)).sum(0).argmax()"),
    ),
    _remedy(
        "view",
        "TensorRT has no layer that reads a tensor's bits as another dtype.",
        "Do that before or after the exported module, or compute the values with arithmetic.",
    ),
    _remedy(
        "fractional_max_pool2d fractional_max_pool3d",
        "{op} places its windows at random, and TensorRT pools only on a regular grid.",
        "Use adaptive max pooling, if the model can bear other windows.",
    ),
    _remedy(
        "to_sparse to_dense sparse_coo_tensor sparse_mm",
        "An engine holds only dense tensors, and {op} works with sparse ones.",
        "Keep the tensor dense, or keep its indices and values and use index_add.",
    ),
)

_DATA_SIZES = {op: remedy for remedy in DATA_SIZES for op in remedy.ops.split()}
_OTHERS = {op: remedy for remedy in OTHERS for op in remedy.ops.split()}


def for_data_size(node: Node) -> Remedy:
    """For a node that reads a size or a number from tensor data."""
    return _DATA_SIZES.get(_family(node), ANY_DATA_SIZE)


def for_op(node: Node) -> Remedy | None:
    return _OTHERS.get(_family(node))


def _family(node: Node) -> str:
    """``inv`` for ``aten.linalg_inv_ex.default``. Another library's op keeps its namespace."""
    namespace, name = node.op.partition(".")[0], node.short_op
    if namespace != "aten":
        return f"{namespace}.{name}"
    for prefix in PREFIXES:
        name = name.removeprefix(prefix)
    for suffix in SUFFIXES:
        name = name.removesuffix(suffix)
    return name
