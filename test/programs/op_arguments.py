"""Random arguments for the ops of run_ops: any shape, strides and dtype, with ties, NaNs and empties."""

import math
import random
from collections.abc import Callable

import torch

FLOATS = [torch.float32, torch.float32, torch.float64, torch.bfloat16, torch.float16]
SIGNED = [*FLOATS, torch.int64, torch.int32]
NUMBERS = [*SIGNED, torch.uint8]
ALL = [*NUMBERS, torch.bool]


class Draw(random.Random):
    def __init__(self, seed, has_float64):
        super().__init__(seed)
        self.generator = torch.Generator().manual_seed(self.getrandbits(32))
        self.has_float64 = has_float64
        # Coarse values tie and hit kinks. Wild ones hold NaNs and infinities, and are not differentiated.
        self.mood = self.choice(["smooth", "smooth", "coarse", "coarse", "wild"])

    def flag(self):
        return self.random() < 0.5

    def dtype(self, dtypes):
        return self.choice([dtype for dtype in dtypes if self.has_float64 or dtype != torch.float64])

    def size(self, least=0):
        return max(least, 0 if self.random() < 0.04 else self.choice([1, 2, 3, 4, 4, 5, 7, 8]))

    def shape(self, least_rank=0, most_rank=4, least=0, long=(36, 257, 1100, 9000, 40000)):
        shape = [self.size(least) for _ in range(self.randint(least_rank, most_rank))]
        length = self.choice(long)
        if shape and self.random() < 0.5 and math.prod(shape) * length <= 200_000:
            shape[self.randrange(len(shape))] = length
        return shape

    def broadcastable(self, shape):
        return [size if self.random() < 0.8 else 1 for size in shape[self.choice([0, 0, 0, 1, 2, 9]) :]]

    def dim(self, x):
        return self.randrange(-x.dim(), x.dim())

    def dims(self, x):
        chosen = self.sample(range(x.dim()), self.randint(0, x.dim()))
        return [dim - x.dim() * self.flag() for dim in chosen] or None

    def number(self):
        return self.choice([2, 3, 1, 0.5, 2.5, -1.5])

    def laid_out(self, values):
        """The values in permuted, strided, offset or expanded memory."""
        rank, kind = values.dim(), self.randrange(7)
        if rank == 0 or kind > 3:
            return values
        if kind == 0:
            return values[..., :1].expand(values.shape)
        if kind == 1:
            step = self.randint(1, 2)
            return values.new_zeros(*values.shape[:-1], 1 + step * values.shape[-1])[..., 1::step].copy_(
                values
            )
        order = [0, 2, 3, 1] if rank == 4 and kind == 2 else self.sample(range(rank), rank)
        return torch.empty_permuted(values.shape, order, dtype=values.dtype).copy_(values)

    def tensor(self, shape, dtype, low=-4, high=4, wild=True):
        values = torch.rand(shape, generator=self.generator, dtype=torch.float64) * (high - low) + low
        if not dtype.is_floating_point:
            values = values > (low + high) / 2 if dtype == torch.bool else values.round()
            return self.laid_out((values.abs() if dtype == torch.uint8 else values).to(dtype))
        if self.mood == "coarse":
            values = ((values * 2).round() / 2).clamp(low, high)
        if self.mood == "wild" and wild and values.numel() > 0:
            for odd in self.sample([math.nan, math.inf, -math.inf, 0, -0.0, 50, -50], 3):
                values.view(-1)[self.randrange(values.numel())] = odd
        return self.laid_out(values.to(dtype)).requires_grad_(self.mood != "wild" and self.random() < 0.9)

    def any_tensor(self, dtypes, least_rank=0, most_rank=4, **values):
        return self.tensor(self.shape(least_rank, most_rank), self.dtype(dtypes), **values)

    def tame(self, dtype, *shapes):
        return [self.tensor(shape, dtype, -1, 1, wild=False) for shape in shapes]

    def indices(self, shape, limit):
        return self.laid_out(torch.randint(max(limit, 1), shape, generator=self.generator))

    def pair(self, low, high):
        return [self.randint(low, high), self.randint(low, high)]


ARGUMENTS: dict[str, Callable[[Draw], list]] = {}


def ops(names, make=None):
    """Gives the ops their arguments; without `make`, as a decorator."""
    if make is None:
        return lambda function: ops(names, function)
    ARGUMENTS.update(dict.fromkeys(names.split(), make))


def operands(d, dtypes, numbers=True, **values):
    shape, dtype = d.shape(), d.dtype(dtypes)
    both = [
        d.tensor(shape, dtype, **values),
        d.tensor(d.broadcastable(shape), dtype if d.flag() else d.dtype(dtypes), **values),
    ]
    if numbers and d.random() < 0.3:
        both[1] = abs(d.number()) if values.get("low", -1) > 0 else d.number()
    return d.sample(both, 2)


def along(d, dtypes, **values):
    x = d.any_tensor(dtypes, 1, **values)
    return [x, d.dim(x)]


def over(d, dtypes, **values):
    x = d.any_tensor(dtypes, **values)
    return [x, d.dims(x), d.flag()]


ops("neg abs sign floor ceil round trunc square relu", lambda d: [d.any_tensor(NUMBERS)])
ops("exp expm1 sin cos atan sinh cosh tanh erf sigmoid reciprocal", lambda d: [d.any_tensor(NUMBERS)])
ops("sqrt rsqrt log log2 log10 log1p", lambda d: [d.any_tensor(NUMBERS, low=0.01)])
ops("asin acos tan", lambda d: [d.any_tensor(FLOATS, low=-0.9, high=0.9)])
ops("isnan isinf isfinite contiguous", lambda d: [d.any_tensor(ALL)])
ops("logsigmoid softplus", lambda d: [d.any_tensor(FLOATS)])
ops("silu gelu gelu_tanh mish hardswish", lambda d: [d.any_tensor(FLOATS, wild=False)])
ops("leaky_relu elu", lambda d: [d.any_tensor(FLOATS), abs(d.number())])
ops("softmax log_softmax", lambda d: along(d, FLOATS))
ops("dropout", lambda d: [d.any_tensor(FLOATS, wild=False), d.choice([0.0, 1.0])])

ops("add mul eq ne lt le gt ge", lambda d: operands(d, ALL))
ops("sub", lambda d: operands(d, NUMBERS))
ops("div", lambda d: operands(d, NUMBERS, low=1))
ops("pow", lambda d: operands(d, SIGNED, low=0.6, high=3))
ops("maximum minimum", lambda d: operands(d, ALL, numbers=False))
ops("atan2", lambda d: operands(d, SIGNED, numbers=False))
ops("logical_not", lambda d: [d.any_tensor([torch.bool])])
ops("logical_and logical_or logical_xor", lambda d: operands(d, [torch.bool], numbers=False))
ops("clamp", lambda d: [d.any_tensor(SIGNED), -d.number(), d.number() + 3])
ops("clamp_min clamp_max", lambda d: [d.any_tensor(SIGNED), d.number()])
ops("tril triu diagonal", lambda d: [d.any_tensor(ALL, 2), d.randint(-9, 9)])


@ops("remainder floor_divide")
def _(d):
    x = d.any_tensor(SIGNED, low=-9, high=9, wild=False)
    low, high = d.choice([(1, 4), (-4, -1)])
    return [x, d.number() if d.flag() else d.tensor(d.broadcastable(x.shape), x.dtype, low, high, wild=False)]


@ops("where")
def _(d):
    a, b = operands(d, SIGNED)
    return [d.tensor(d.broadcastable((a + b).shape), torch.bool), a, b]


@ops("masked_fill")
def _(d):
    x = d.any_tensor(SIGNED)
    return [x, d.tensor(d.broadcastable(x.shape), torch.bool), -math.inf if x.is_floating_point() else -7]


ops("sum amax amin", lambda d: over(d, ALL, low=-1, high=1))
ops("any all", lambda d: over(d, [*SIGNED, torch.bool], low=d.choice([0, 0.2]), high=1))
ops("mean logsumexp", lambda d: over(d, FLOATS))
ops("var std", lambda d: [*over(d, FLOATS, low=5, high=9), d.randint(0, 1)])
ops("cumsum", lambda d: along(d, ALL))
ops("max min sort", lambda d: [*along(d, NUMBERS), d.flag()])


@ops("prod")
def _(d):
    x = d.tensor(d.shape(1, 2, long=[36]), d.dtype(NUMBERS), d.choice([0, 0.7]), 1.3)
    return [x, d.dim(x), d.flag()] if d.flag() else [x, None, False]


@ops("vector_norm")
def _(d):
    x, dims, keep = over(d, FLOATS, low=-0.5, high=0.5)
    return [x, d.choice([2.0, 2.0, 1.0, 3.0, math.inf]), dims, keep]


@ops("argmax argmin")
def _(d):
    x, dim = along(d, NUMBERS)
    return [x, d.choice([dim, dim, None]), d.flag()]


@ops("topk")
def _(d):
    x, dim = along(d, NUMBERS)
    return [x, d.randint(0, min(x.size(dim), d.choice([10, 200]))), dim, d.flag()]


ops("unsqueeze", lambda d: [x := d.any_tensor(ALL), d.randint(-x.dim() - 1, x.dim())])
ops("squeeze", lambda d: [x := d.any_tensor(ALL, 1), d.choice([None, d.dim(x)])])
ops("flip", lambda d: along(d, ALL))
ops("unbind", lambda d: [x := d.tensor(d.shape(1, long=[9]), d.dtype(ALL)), d.dim(x)])
ops("select", lambda d: [*along(d, ALL), d.randint(-3, 2)])
ops("narrow", lambda d: [*along(d, ALL), d.randint(0, 2), d.randint(0, 2)])
ops("slice", lambda d: [*along(d, ALL), d.randint(-9, 3), d.choice([-2, 3, 10**6]), d.randint(1, 3)])
ops("transpose flatten", lambda d: [x := d.any_tensor(ALL, 1), d.dim(x), d.dim(x)])
ops("permute", lambda d: [x := d.any_tensor(ALL, 1), d.sample(range(-x.dim(), 0), x.dim())])
ops("reshape", lambda d: [x := d.any_tensor(ALL, 1), [*d.sample(x.shape[1:], x.dim() - 1), 1, -1]])
ops("expand", lambda d: [x := d.any_tensor(ALL), [2, *(3 if size == 1 else -1 for size in x.shape)]])
ops("repeat", lambda d: [x := d.any_tensor(ALL, 0, 3), d.choices([0, 1, 1, 1, 2, 2, 3], k=x.dim() + 1)])
ops("chunk roll", lambda d: [x := d.any_tensor(ALL, 1), d.randint(-1, 9), d.dim(x)])
ops("pad", lambda d: [x := d.any_tensor(NUMBERS, 1), d.choices(range(-1, 3), k=2 * d.randint(1, x.dim())), 3])
ops("to", lambda d: [d.any_tensor(ALL, low=0, wild=False), torch.zeros(1, dtype=d.dtype(ALL))])


@ops("split")
def _(d):
    x, dim = along(d, ALL)
    first = d.randint(0, x.size(dim))
    return [x, [first, 0, x.size(dim) - first], dim]


@ops("cat")
def _(d):
    x, dim = along(d, ALL)
    shape = list(x.shape)
    shape[dim] = d.size()
    return [dim, x, d.tensor(shape, d.dtype(ALL))]


ops("stack", lambda d: [d.randint(-1, 0), x := d.any_tensor(ALL), d.tensor(x.shape, x.dtype)])


def lookup(d, x, dim):
    """The shape of indices into x."""
    shape = [max(size - d.flag(), min(size, 1)) for size in x.shape]
    shape[dim] = d.choice([d.size(), 300]) if x.numel() < 3000 else min(x.size(dim), 300)
    return shape


@ops("gather")
def _(d):
    x, dim = along(d, ALL)
    return [x, dim, d.indices(lookup(d, x, dim), x.size(dim))]


@ops("scatter_add")
def _(d):
    x, dim = along(d, ALL)
    shape = lookup(d, x, dim)
    return [x, dim, d.indices(shape, x.size(dim)), d.tensor(shape, x.dtype)]


@ops("scatter")
def _(d):
    """PyTorch's gradient is right only for indices that do not repeat."""
    x, dim = along(d, ALL)
    index = torch.rand(x.shape, generator=d.generator).argsort(dim).narrow(dim, 0, d.randint(0, x.size(dim)))
    return [x, dim, index, d.tensor(index.shape, x.dtype)]


@ops("index_select")
def _(d):
    x, dim = along(d, ALL)
    return [x, dim, d.indices([lookup(d, x, dim)[dim]], x.size(dim)).to(d.choice([torch.int32, torch.int64]))]


@ops("index_add")
def _(d):
    x, dim, index = ARGUMENTS["index_select"](d)
    index = index[index < x.size(dim)]
    shape = list(x.shape)
    shape[dim] = len(index)
    return [x, dim, index, d.tensor(shape, x.dtype)]


ops("one_hot", lambda d: [d.indices(d.shape(), 7), d.randint(6, 9)])
ops("embedding", lambda d: [d.indices(d.shape(long=[36]), 5), *d.tame(d.dtype(FLOATS), [5, d.size(1)])])


@ops("matmul")
def _(d):
    batch, depth = d.shape(0, 2, long=[9]), d.choice([d.size(), 64])
    left = [*d.broadcastable(batch), d.size(), depth] if d.random() < 0.8 else [depth]
    right = [*d.broadcastable(batch), depth, d.size()] if d.random() < 0.8 else [depth]
    return d.tame(d.dtype(FLOATS), left, right)


@ops("linear")
def _(d):
    shape, outputs = d.shape(1, long=[36]), d.size(1)
    return d.tame(d.dtype(FLOATS), shape, [outputs, shape[-1]], [outputs])


ops("dot", lambda d: [x := d.any_tensor(SIGNED, 1, 1, wild=False), d.tensor(x.shape, x.dtype, wild=False)])
ops("outer", lambda d: [d.any_tensor(SIGNED, 1, 1), d.tensor([d.size()], d.dtype(SIGNED))])
ops("normalize", lambda d: along(d, FLOATS, low=1, wild=False))
ops(
    "layer_norm",
    lambda d: d.tame(d.dtype(FLOATS), [*d.shape(0, 2, long=[9]), n := d.choice([37, 64])], [n], [n]),
)
ops("rms_norm", lambda d: ARGUMENTS["layer_norm"](d)[:2])


@ops("cosine_similarity")
def _(d):
    x = d.tensor(d.shape(1, 3, long=[36]), d.dtype(FLOATS), low=1, wild=False)
    return [x, d.tensor(d.broadcastable(x.shape), x.dtype, low=1, wild=False), d.dim(x)]


@ops("attention")
def _(d):
    batch, keys, size, dtype = [d.size(), d.size(1)], d.choice([d.size(1), 36]), d.size(1), d.dtype(FLOATS)
    q, k, v = d.tame(dtype, [*batch, d.size(1), size], [*batch, keys, size], [*batch, keys, d.size(1)])
    shape = d.choice([[batch[0], 1, 1, keys], [q.size(2), keys], [*q.shape[:3], keys]])
    mask = d.choice([None, d.tensor(shape, torch.bool), *d.tame(dtype, shape)])
    return [q, k, v, mask, mask is None and d.flag()]


def prediction(d, **values):
    x = d.any_tensor(FLOATS, wild=False, **values)
    return [x, d.tensor(x.shape, x.dtype, wild=False, **values), d.randrange(3)]


ops("mse_loss l1_loss binary_cross_entropy_with_logits", prediction)
ops("huber_loss smooth_l1_loss", lambda d: [*prediction(d), abs(d.number())])
ops("binary_cross_entropy kl_div", lambda d: prediction(d, low=0.05, high=0.95))


@ops("nll_loss cross_entropy")
def _(d):
    x = d.tensor([*d.shape(1, 2, long=[36]), d.choice([d.size(1), 257])], d.dtype(FLOATS), wild=False)
    targets = d.indices(x.shape[:-1], x.size(-1)).contiguous()
    targets.view(-1)[1::3] = -100
    return [x, targets, d.randrange(3)]


@ops("conv2d")
def _(d):
    groups, window = d.choice([1, 1, 2, 8]), d.pair(1, 3)
    inputs, outputs = d.choice([1, 3, 8, 16]), groups * d.choice([1, 5, 16])
    image = [*d.choice([[], [d.size()], [2]]), groups * inputs, *d.pair(4, 11)]
    x, weight, bias = d.tame(d.dtype(FLOATS), image, [outputs, inputs, *window], [outputs])
    return [x, weight, d.choice([bias, None]), d.pair(1, 2), d.pair(0, 2), d.pair(1, 2), groups]


def images(d):
    x = d.tensor([*d.choice([[], [d.size()], [2]]), d.choice([1, 3, 4, 16]), *d.pair(2, 11)], d.dtype(FLOATS))
    if x.dim() == 4 and d.flag():
        return x.detach().contiguous(memory_format=torch.channels_last).requires_grad_(x.requires_grad)
    return x


def windows(d):
    window = d.pair(1, 4)
    return [images(d), window, d.pair(1, 3), [d.randint(0, size // 2) for size in window]]


ops("max_pool2d", lambda d: [*windows(d), d.pair(1, 2), d.flag()])
ops("avg_pool2d", lambda d: [*windows(d), d.flag(), d.flag()])
ops("adaptive_avg_pool2d", lambda d: [images(d), d.pair(1, 7)])
