"""A perceptron's forward pass, backward pass and Adam step, compiled by Numba.

Every sum takes its terms in one order, whatever the width of the CPU's vectors, and nothing here
calls a library. So every CPU gives the same bits. Numba's cache notices only changes to a
function's own file, which is why all of this is in one.

A perceptron is a float32 vector of weights and a row of `layers` for each layer: where its weight
and its bias begin in that vector, and its inputs and outputs. Twins' arrays follow each other.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, register_jitable
from numpy import float32

KINDS = ("relu", "tanh", "normalised_relu")  # of activation
RELU, TANH, NORMALISED_RELU = range(3)
ZERO, HALF, ONE, TWO = map(float32, (0, 0.5, 1, 2))  # Python's numbers would widen to float64
TINY = float32(1e-30)  # Adam's moments are 0 below this, since subnormal numbers are slow.

LANES, ROWS = 16, 6  # A tile of a product has so many rows, and its sums stay in registers.
VECTORS = 4 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 1
WIDE = VECTORS * LANES
VECTOR = ir.VectorType(ir.FloatType(), LANES)

compiled = njit(cache=True, nogil=True, error_model="numpy")
inner = register_jitable(error_model="numpy")


class _Vectors:
    """Writes LLVM's vector instructions, which Numba's own loops would not use for a sum."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder, self.index = builder, lambda value: context.get_constant(types.intp, value)
        self.arguments = [
            context.make_array(kind)(context, builder, each) if hasattr(kind, "ndim") else each
            for kind, each in zip(signature.args, arguments)
        ]

    def call(self, name: str, returned: Any, *values: Any) -> Any:
        kind = ir.FunctionType(returned, [each.type for each in values])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}")
        return self.builder.call(function, values)

    def splat(self, value: Any) -> Any:
        lone = self.builder.insert_element(
            ir.VectorType(value.type, LANES)(None), value, cgutils.int32_t(0)
        )
        return self.builder.shuffle_vector(lone, lone, ir.VectorType(cgutils.int32_t, LANES)(None))

    def mask(self, count: Any) -> Any:
        """The first `count` lanes."""
        numbers = ir.VectorType(count.type, LANES)(list(range(LANES)))
        return self.builder.icmp_signed("<", numbers, self.splat(count))

    def address(self, array: Any, *indices: Any) -> Any:
        strides = cgutils.unpack_tuple(self.builder, array.strides)
        address = self.builder.bitcast(array.data, cgutils.voidptr_t)
        for index, stride in zip(indices, strides):
            address = self.builder.gep(address, [self.builder.mul(index, stride)])
        return self.builder.bitcast(address, ir.FloatType().as_pointer())

    def _vector_at(self, address: Any, number: int) -> Any:
        start = self.builder.bitcast(address, VECTOR.as_pointer())
        return self.builder.gep(start, [self.index(number)])

    def load(self, address: Any, number: int, mask: Any) -> Any:
        place = self._vector_at(address, number), cgutils.int32_t(4)
        return self.call("masked.load.v16f32.p0", VECTOR, *place, mask, VECTOR(None))

    def store(self, value: Any, address: Any, number: int, mask: Any) -> None:
        place = self._vector_at(address, number), cgutils.int32_t(4)
        self.call("masked.store.v16f32.p0", ir.VoidType(), value, *place, mask)

    def add_product(self, total: Any, left: Any, right: Any) -> None:
        added = self.call("fma.v16f32", VECTOR, left, right, self.builder.load(total))
        self.builder.store(added, total)


def _tile(vectors: int, is_full: bool) -> Any:
    """Return what writes the tile of `bias` + `a` × `b` that begins at `row` and `column`, where
    `b` has only the tile's columns."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = _Vectors(context, builder, signature, arguments)
        a, b, bias, out, row, column = code.arguments
        height, depth = cgutils.unpack_tuple(builder, a.shape)
        left = builder.sub(builder.extract_value(out.shape, 1), column)
        mask, last = code.mask(code.index(LANES) if is_full else left), builder.sub(height, row)
        # A tile that hangs over the last row computes that row several times.
        rows = [code.call("smin.i64", row.type, code.index(k + 1), last) for k in range(ROWS)]
        rows = [builder.add(row, builder.sub(each, code.index(1))) for each in rows]
        starts = [code.load(code.address(bias, column), k, mask) for k in range(vectors)]
        totals = [[cgutils.alloca_once_value(builder, each) for each in starts] for _ in rows]
        with cgutils.for_range(builder, depth) as loop:
            start = code.address(b, loop.index)
            right = [code.load(start, k, mask) for k in range(vectors)]
            for place, sums in zip(rows, totals):
                factor = code.splat(builder.load(code.address(a, place, loop.index)))
                for total, each in zip(sums, right):
                    code.add_product(total, factor, each)
        for place, sums in zip(rows, totals):
            for k, total in enumerate(sums):
                code.store(builder.load(total), code.address(out, place, column), k, mask)

    return intrinsic(
        lambda _, a, b, bias, out, row, column: (types.void(a, b, bias, out, row, column), write)
    )


_wide_tile, _edge_tile = _tile(VECTORS, True), _tile(1, False)


def _lanes_of_dot(_: Any, left: Any, right: Any) -> Any:
    """Each lane sums every sixteenth product, and the lanes are then added in halves."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        code = _Vectors(context, builder, signature, arguments)
        size, total = code.arguments[0].nitems, cgutils.alloca_once_value(builder, VECTOR(None))
        with cgutils.for_range_slice(builder, code.index(0), size, code.index(LANES)) as (place, _):
            mask = code.mask(builder.sub(size, place))
            pair = [code.load(code.address(each, place), 0, mask) for each in code.arguments]
            code.add_product(total, *pair)
        sums = builder.load(total)
        for half in (8, 4, 2, 1):
            others = ir.VectorType(cgutils.int32_t, LANES)([k ^ half for k in range(LANES)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, others))
        return builder.extract_element(sums, cgutils.int32_t(0))

    return types.float32(left, right), write


_dot: Any = intrinsic(_lanes_of_dot)


@inner
def _product(a: Any, b: Any, bias: Any, out: Any) -> None:
    """`out` = `bias` + `a` × `b`, of which either may be a transposed view.

    A tile's columns of `b` are copied into a panel, since rows that lie a power of two apart would
    push each other out of the cache.
    """
    (height, width), column, panel = out.shape, 0, _empty((len(b), WIDE))
    while column < width:
        is_wide, part = column + WIDE <= width, b[:, column:]
        for k in range(len(b)):
            source, target = part[k], panel[k]
            if is_wide:
                for i in range(WIDE):
                    target[i] = source[i]
            else:
                for i in range(min(LANES, len(source))):
                    target[i] = source[i]
        for row in range(0, height, ROWS):
            if is_wide:
                _wide_tile(a, panel, bias, out, row, column)
            else:
                _edge_tile(a, panel, bias, out, row, column)
        column += WIDE if is_wide else LANES


@inner
def _empty(shape: Any) -> Any:
    """An array that begins at a cache line, so that no vector lies across two."""
    size = np.array(shape).prod()
    room = np.empty(size + LANES, float32)
    return room[-np.intp(room.ctypes.data // 4) % LANES :][:size].reshape(shape)


@inner
def _tanh(x: Any) -> Any:
    """u = exp(−2|x|) − 1 is a series at a 32nd of that, which u(u + 2) doubles five times."""
    r = min(abs(x), float32(10)) * float32(-1 / 16)
    u = r + r * r * (HALF + r * (float32(1 / 6) + r * (float32(1 / 24) + r * float32(1 / 120))))
    for _ in range(5):
        u *= u + TWO
    return math.copysign(u / (u + TWO), x)


@inner
def _activate(kind: int, x: Any, kept: Any, width: int) -> None:
    """Apply the activation to `x` in place, and keep what its gradient needs beside the result."""
    if kind == NORMALISED_RELU:
        ones = np.ones(width, float32)
        for row in range(len(x) // width):
            own, normal = x[row * width :][:width], kept[row * width :][:width]
            mean = _dot(own, ones) / float32(width)
            for i in range(width):
                normal[i] = own[i] - mean
            scale = ONE / math.sqrt(_dot(normal, normal) / float32(width) + float32(1e-5))
            kept[len(x) + row] = scale
            for i in range(width):
                normal[i] *= scale
                own[i] = max(normal[i], ZERO)
    elif kind == RELU:
        for i in range(len(x)):
            x[i] = max(x[i], ZERO)
    else:
        for i in range(len(x)):
            x[i] = _tanh(x[i])


@inner
def _pass_back(kind: int, y: Any, kept: Any, width: int, gradient: Any) -> None:
    """Turn the `gradient` of an activation's result `y` into that of its input."""
    if kind == TANH:
        for i in range(len(y)):
            gradient[i] *= ONE - y[i] * y[i]
    else:
        for i in range(len(y)):
            gradient[i] *= float32(y[i] > 0)
    if kind == NORMALISED_RELU:
        ones = np.ones(width, float32)
        for row in range(len(y) // width):
            own, normal = gradient[row * width :][:width], kept[row * width :][:width]
            mean, along = _dot(own, ones) / float32(width), _dot(own, normal) / float32(width)
            scale = kept[len(y) + row]
            for i in range(width):
                own[i] = (own[i] - mean - along * normal[i]) * scale


@inner
def _matrix(vector: Any, height: int, width: int) -> Any:
    return vector[: height * width].reshape(height, width)


@inner
def _layer(vector: Any, layers: Any, layer: int, twin: int) -> Any:
    """Return the views of a layer's weight and bias."""
    inputs, outputs = layers[layer, 2], layers[layer, 3]
    weight = _matrix(vector[layers[layer, 0] + twin * inputs * outputs :], inputs, outputs)
    return weight, vector[layers[layer, 1] + twin * outputs :][:outputs]


@compiled
def forward(weights: Any, layers: Any, kind: int, x: Any, twins: int) -> Any:
    """Return the outputs (twins, n, outputs) of `x` (n, inputs), and what `backward` needs."""
    hidden = _empty((twins, len(layers) - 1, 2, -(-len(x) // 16) * 16 * (layers[:, 3].max() + 1)))
    out = _empty((twins, len(x), layers[-1, 3]))
    for twin in range(twins):
        seen = x
        for layer in range(len(layers)):
            (weight, bias), is_last = _layer(weights, layers, layer, twin), layer == len(layers) - 1
            result = out[twin] if is_last else _matrix(hidden[twin, layer, 0], len(x), len(bias))
            _product(seen, weight, bias, result)
            if not is_last:
                _activate(kind, result.reshape(-1), hidden[twin, layer, 1], len(bias))
            seen = result
    return out, hidden


@compiled
def backward(
    weights: Any, layers: Any, kind: int, x: Any, hidden: Any, of_out: Any, *wanted: bool
) -> Any:
    """Return the gradients of the weights and of `x`, as far as each is `wanted`."""
    of_weights, of_x = np.zeros(len(weights) * wanted[0], float32), np.zeros(x.shape, float32)
    zeros = np.zeros(layers[:, 2:].max(), float32)
    for twin in range(len(of_out)):
        gradient = of_out[twin]
        for layer in range(len(layers) - 1, -1, -1):
            weight, _ = _layer(weights, layers, layer, twin)
            seen = _matrix(hidden[twin, layer - 1, 0], len(x), len(weight)) if layer else x
            if wanted[0]:
                of_weight, of_bias = _layer(of_weights, layers, layer, twin)
                _product(seen.T, gradient, zeros, of_weight)
                for row in range(len(x)):
                    own = gradient[row]
                    for i in range(len(own)):
                        of_bias[i] += own[i]
            if layer or wanted[1]:
                later, gradient = gradient, _empty(seen.shape)
                _product(later, weight.T, zeros, gradient)
            if layer:
                kept = hidden[twin, layer - 1, 1]
                _pass_back(kind, seen.reshape(-1), kept, len(weight), gradient.reshape(-1))
        if wanted[1]:
            of_x += gradient
    return of_weights, of_x


@compiled
def adam(
    weights: Any, gradient: Any, moments: Any, rate: float, max_norm: float, step: int
) -> bool:
    """Take Adam's `step`-th step, with the gradient clipped. Refuse one that is not finite."""
    norm = math.sqrt(_dot(gradient, gradient))
    if not math.isfinite(norm):
        return False
    clip, mean, square = float32(max_norm / norm if norm > max_norm else 1), moments[0], moments[1]
    size, unbias = float32(rate / (1 - 0.9**step)), float32(1 / (1 - 0.999**step))
    for i in range(len(weights)):
        each = clip * gradient[i]
        first = mean[i] + float32(0.1) * (each - mean[i])
        second = square[i] + float32(0.001) * (each * each - square[i])
        mean[i], square[i] = first if abs(first) > TINY else ZERO, second if second > TINY else ZERO
        weights[i] -= size * first / (math.sqrt(second * unbias) + float32(1e-8))
    return True
