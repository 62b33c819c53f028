"""Small models whose sizes change, that loop or branch, or that carry a state from run to run."""

import numpy as np
import onnx
from harness import normal
from onnx import numpy_helper


def parsed(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items())
    return model


def recogniser():
    """Convolutions and then a recurrent layer along a line of text."""
    return parsed(
        """recogniser (float[batch, 3, 8, width] x) => (float[] y) <int64[3] rows = {0, 0, 16}> {
            features = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, filters)
            pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (features)
            columns = Transpose <perm = [3, 0, 1, 2]> (pooled)
            flat = Reshape (columns, rows)
            states = LSTM <hidden_size = 4, direction = "bidirectional"> (flat, w, r)
            y = Softmax (states)
        }""",
        filters=normal(8, 3, 3, 3) / 5,
        w=normal(2, 16, 16) / 4,
        r=normal(2, 16, 4) / 2,
    )


def decoder():
    """One layer of attention over a cache."""
    return parsed(
        """decoder (int64[1, length] tokens, int64[1, total] mask, float[1, past, 8] cache)
            => (float[] logits, float[] present, int64[] next)
            <int64[1] last = {-1}, float shut = {-1e4}, float open = {0}> {
            embedded = Gather (table, tokens)
            present = Concat <axis = 1> (cache, embedded)
            query = MatMul (embedded, w)
            keys = Transpose <perm = [0, 2, 1]> (present)
            scores = MatMul (query, keys)
            allowed = Cast <to = 9> (mask)
            bias = Where (allowed, open, shut)
            masked = Add (scores, bias)
            shares = Softmax (masked)
            mixed = MatMul (shares, present)
            logits = MatMul (mixed, head)
            best = ArgMax <axis = 2, keepdims = 0> (logits)
            next = Gather <axis = 1> (best, last)
        }""",
        table=normal(20, 8),
        w=normal(8, 8) / 3,
        head=normal(8, 20),
    )


def detector():
    """Like Silero: a fed rate chooses a branch, and a state goes from chunk to chunk. One rate needs longer chunks."""
    return parsed(
        """detector (float[1, samples] chunk, float[1, 1, 4] state, int64 rate) => (float[] level, float[] after)
            <int64 high = {16000}, int64[3] frames = {-1, 1, 6}, int64[3] long = {-1, 1, 5}> {
            is_high = Equal (rate, high)
            level, after = If (is_high) <
                then_branch = fast () => (float[] a, float[] b) {
                    framed = Reshape (chunk, frames)
                    all, b = GRU <hidden_size = 4> (framed, w, r, "", "", state)
                    a = ReduceMean <keepdims = 0> (all)
                },
                else_branch = slow () => (float[] c, float[] d) {
                    other = Reshape (chunk, long)
                    c = ReduceMax <keepdims = 0> (other)
                    d = Neg (state)
                }
            >
        }""",
        w=normal(1, 12, 6) / 2,
        r=normal(1, 12, 4) / 2,
    )


def halving():
    """A loop that ends by a fed count or by a value, and scans what it carries."""
    return parsed("""halving (float[n] x, int64 most) => (float[] y, float[] history)
        <bool go = {1}, float half = {0.5}, float one = {1}> {
        y, history = Loop (most, go, x) <body = b (int64 i, bool c, float[] v) => (bool on, float[] w, float[] seen) {
            w = Mul (v, half)
            seen = Identity (v)
            top = ReduceMax <keepdims = 0> (w)
            on = Greater (top, one)
        }>
    }""")


def growing():
    """A state that gains an element on each trip, around a scan of it."""
    return parsed("""growing (float[n] x) => (float[] y) <float zero = {0}, int64[1] axes = {0}> {
        count = Size (x)
        y = Loop (count, "", x) <body = trip (int64 i, bool c, float[] v) => (bool on, float[] w) {
            on = Identity (c)
            total = Scan <num_scan_inputs = 1, body = add (float sum, float item) => (float more) {
                bent = Sin (item)
                more = Add (sum, bent)
            }> (zero, v)
            tail = Unsqueeze (total, axes)
            w = Concat <axis = 0> (v, tail)
        }>
    }""")
