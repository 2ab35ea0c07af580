"""The tasks of transformers_speed.py in PyTorch, JAX and onnxruntime, each in its fastest form.

Each function sets a task up, and returns a function that does it once. That gives the cost before a
training step, the mean of each row's last hidden states, or the logits of the last new token.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from transformer_tasks import NEW_TOKENS, Task, by_block, rotary_tables, weights


def with_torch(
    task: Task, threads: int, compiled: bool = False, bfloat16: bool = False
) -> Callable:
    import torch
    import torch.nn.functional as F

    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    model, train = task.model, task.kind == "train"
    bert, llama, rate = model.family == "bert", model.family == "llama", model.dropout * train
    dtype = torch.bfloat16 if bfloat16 and not train else torch.float32
    w = {}
    for name, value in weights(task):
        value = value.T.copy() if name.endswith("weights") else value
        w[name] = torch.from_numpy(value).to(dtype).requires_grad_(train)
    blocks, (ids, labels) = by_block(model, w), map(torch.from_numpy, task.batch())
    cos, sin = (torch.from_numpy(each).to(dtype) for each in rotary_tables(model))
    activation = partial(F.gelu, approximate="tanh" if model.activation == "gelu_tanh" else "none")

    def linear(x, w, prefix):
        return F.linear(x, w[f"{prefix}weights"], w.get(f"{prefix}bias"))

    def norm(x, w, name):
        if llama:
            return F.rms_norm(x, x.shape[-1:], w[f"{name}.gain"], 1e-5)
        return F.layer_norm(x, x.shape[-1:], w[f"{name}.gain"], w[f"{name}.bias"])

    def rotate(x, position):
        (a, b), c, s = x.chunk(2, -1), cos[position], sin[position]
        return torch.cat([a * c - b * s, b * c + a * s], -1)

    def attention(x, w, mask, cache, position):
        heads = linear(x, w, "attention.").unflatten(-1, (-1, model.head_size)).transpose(1, 2)
        q, k, v = heads.split([model.heads, *[model.key_value_heads] * 2], 1)
        if llama:
            q, k = rotate(q, position), rotate(k, position)
        if cache:
            k, v = cache[0].index_copy_(2, position, k), cache[1].index_copy_(2, position, v)
        causal = not (bert or cache)
        y = F.scaled_dot_product_attention(q, k, v, mask, rate, causal, enable_gqa=llama)
        return F.dropout(linear(y.transpose(1, 2).flatten(2), w, "attention.output_"), rate)

    def feed_forward(x, w):
        z = linear(x, w, "up.")
        h = F.silu(z[..., : model.hidden]) * z[..., model.hidden :] if llama else activation(z)
        return F.dropout(linear(h, w, "down."), rate)

    # One compiled block serves them all, which keeps the compiler's time short.
    @torch.compile(disable=not compiled)
    def block(x, w, *rest):
        if bert:
            x = norm(x + attention(x, w, *rest), w, "attention_norm")
            return norm(x + feed_forward(x, w), w, "feed_forward_norm")
        x = x + attention(norm(x, w, "attention_norm"), w, *rest)
        return x + feed_forward(norm(x, w, "feed_forward_norm"), w)

    def forward(ids, positions, mask=None, caches=(None,) * model.depth):
        x = F.embedding(ids, w["tokens"])
        x = x if llama else x + w["positions"][positions]
        x = F.dropout(norm(x, w, "norm"), rate) if bert else x
        for own, cache in zip(blocks, caches, strict=True):
            x = block(x, own, mask, cache, positions)
        return x if bert else F.linear(norm(x, w, "norm"), w["tokens"])

    rule = torch.optim.AdamW(w.values(), 1e-4, fused=True) if train else None

    def train_step():
        rule.zero_grad()
        with torch.autocast("cpu", enabled=bfloat16):
            y = forward(ids, torch.arange(ids.shape[1]))
            logits = linear(y.mean(1), w, "head.") if bert else y.flatten(0, 1)
            cost = F.cross_entropy(logits, labels.flatten())
        cost.backward()
        rule.step()
        return cost.item()

    @torch.inference_mode()
    def encode():
        real = ids != 0
        y = forward(ids, torch.arange(ids.shape[1]), real[:, None, None] if task.padded else None)
        return ((y * real[..., None]).sum(1) / real.sum(1, True)).float().numpy()

    @torch.inference_mode()
    def decode():
        shape = 1, model.key_value_heads, NEW_TOKENS, model.head_size
        caches = [[torch.zeros(shape, dtype=dtype) for _ in "kv"] for _ in blocks]
        token, steps = ids[:, :1].clone(), torch.arange(NEW_TOKENS)
        for i in range(NEW_TOKENS):
            logits = forward(token, torch.tensor([i]), steps[None] <= i, caches)
            token = logits.argmax(-1)
        return logits.float().numpy()

    return {"train": train_step, "encode": encode, "decode": decode}[task.kind]


def with_jax(task: Task, threads: int) -> Callable:
    """JAX takes every core, whatever `threads` is."""
    import jax
    import jax.numpy as jnp
    import optax

    model = task.model
    bert, llama = model.family == "bert", model.family == "llama"
    rate = model.dropout * (task.kind == "train")
    w = {name: jnp.asarray(value) for name, value in weights(task)}
    ids, labels = map(jnp.asarray, task.batch())
    cos, sin = map(jnp.asarray, rotary_tables(model))
    activation = partial(jax.nn.gelu, approximate=model.activation == "gelu_tanh")

    def linear(x, w, prefix):
        return x @ w[f"{prefix}weights"] + w.get(f"{prefix}bias", 0)

    def norm(x, w, name):
        x = x if llama else x - x.mean(-1, keepdims=True)
        x *= jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-5)
        return x * w[f"{name}.gain"] + w.get(f"{name}.bias", 0)

    def drop(x, keys):
        return x * jax.random.bernoulli(next(keys), 1 - rate, x.shape) / (1 - rate) if rate else x

    def rotate(x, position):
        (a, b), c, s = jnp.split(x, 2, -1), cos[position], sin[position]
        return jnp.concatenate([a * c - b * s, b * c + a * s], -1)

    def attention(x, w, mask, cache, positions, keys):
        heads = linear(x, w, "attention.").reshape(*x.shape[:2], -1, model.head_size).swapaxes(1, 2)
        q, k, v = jnp.split(heads, [model.heads, model.heads + model.key_value_heads], 1)
        if llama:
            q, k = rotate(q, positions), rotate(k, positions)
        if cache:
            k, v = cache[:] = [
                a.at[:, :, positions].set(b) for a, b in zip(cache, (k, v), strict=True)
            ]
        q = q.reshape(*k.shape[:2], -1, model.head_size)  # Heads that share keys become more rows.
        scores = q @ k.swapaxes(2, 3) * model.head_size**-0.5
        scores = scores if mask is None else jnp.where(mask, scores, -jnp.inf)
        y = (drop(jax.nn.softmax(scores), keys) @ v).reshape(len(x), model.heads, x.shape[1], -1)
        return drop(linear(y.swapaxes(1, 2).reshape(x.shape), w, "attention.output_"), keys)

    def feed_forward(x, w, keys):
        z = linear(x, w, "up.")
        h = jax.nn.silu(z[..., : model.hidden]) * z[..., model.hidden :] if llama else activation(z)
        return drop(linear(h, w, "down."), keys)

    def forward(w, ids, positions, mask, caches=(None,) * model.depth, keys=None):
        x = w["tokens"][ids] + (0 if llama else w["positions"][positions])
        x = drop(norm(x, w, "norm"), keys) if bert else x
        for own, cache in zip(by_block(model, w), caches, strict=True):
            rest = own, mask, cache, positions, keys
            if bert:
                x = norm(x + attention(x, *rest), own, "attention_norm")
                x = norm(x + feed_forward(x, own, keys), own, "feed_forward_norm")
            else:
                x += attention(norm(x, own, "attention_norm"), *rest)
                x += feed_forward(norm(x, own, "feed_forward_norm"), own, keys)
        return x if bert else jnp.einsum("bsd,vd->bsv", norm(x, w, "norm"), w["tokens"])

    steps, rule = jnp.arange(ids.shape[1]), optax.adamw(1e-4, weight_decay=0.01)
    state = (w, rule.init(w), jax.random.key(0, impl="rbg")) if task.kind == "train" else None

    def cost_of(w, ids, labels, key):
        keys = iter(jax.random.split(key, 3 * model.depth + 1))
        y = forward(w, ids, steps, None if bert else steps <= steps[:, None], keys=keys)
        logits = linear(y.mean(1), w, "head.") if bert else y
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    @partial(jax.jit, donate_argnums=0)
    def advance(state, ids, labels):
        (w, slots, _), (key, now) = state, jax.random.split(state[2])
        cost, gradients = jax.value_and_grad(cost_of)(w, ids, labels, now)
        updates, slots = rule.update(gradients, slots, w)
        return (optax.apply_updates(w, updates), slots, key), cost

    def train_step():
        nonlocal state
        state, cost = jax.block_until_ready(advance(state, ids, labels))
        return float(cost)

    @jax.jit
    def embed(w, ids):
        real = ids != 0
        y = forward(w, ids, steps, real[:, None, None] if task.padded else None)
        return (y * real[..., None]).sum(1) / real.sum(1, keepdims=True)

    @partial(jax.jit, donate_argnums=1)
    def next_token(w, caches, token, i):
        logits = forward(w, token, i[None], jnp.arange(NEW_TOKENS) <= i, caches)
        return caches, logits.argmax(-1), logits

    def decode():
        shape, token = (1, model.key_value_heads, NEW_TOKENS, model.head_size), ids[:, :1]
        caches = [[jnp.zeros(shape) for _ in "kv"] for _ in range(model.depth)]
        for i in np.arange(NEW_TOKENS):
            caches, token, logits = next_token(w, caches, token, i)
        return np.asarray(logits)

    return {"train": train_step, "encode": lambda: np.asarray(embed(w, ids)), "decode": decode}[
        task.kind
    ]


def fused_graph(task: Task) -> bytes:
    """The model in the fused operators that onnxruntime's transformer optimizer would give."""
    from onnx import TensorProto, helper, numpy_helper

    model, nodes, w = task.model, [], dict(weights(task))
    bert, llama = model.family == "bert", model.family == "llama"
    w["cos"], w["sin"] = rotary_tables(model)
    inputs = {
        "ids": TensorProto.INT64,
        "positions": TensorProto.INT64,
        "lengths": TensorProto.INT32,
    }
    inputs |= {} if bert else {"total": TensorProto.INT32}
    outputs = ["y"]

    def node(operator, *inputs, outputs=None, **attributes):
        domain, _, operator = operator.rpartition(".")
        outputs = outputs or [f"value{len(nodes)}"]
        nodes.append(helper.make_node(operator, inputs, outputs, domain=domain, **attributes))
        return outputs[0]

    def add_and_norm(x, branch, name, bias=""):
        """Returns the next x and the next branch's input."""
        parameters = [f"{name}.gain"] if llama else [f"{name}.gain", f"{name}.bias", bias]
        operator = f"com.microsoft.Skip{'Simplified' * llama}LayerNormalization"
        results = [f"{name}.y"] if bert else [f"{name}.y", "", "", f"{name}.sum"]
        node(operator, branch, x, *parameters, outputs=results, epsilon=1e-5)
        return results[-1], results[0]

    def attention(h, block):
        projection = f"{block}.attention.weights", f"{block}.attention.bias"
        if bert:
            mask = ["lengths"] if task.padded else []
            return node("com.microsoft.Attention", h, *projection, *mask, num_heads=model.heads)
        qkv = node("MatMul", h, projection[0])
        past, present = ([f"{block}.{stem}_{kind}" for kind in "kv"] for stem in ("past", "now"))
        inputs.update(dict.fromkeys(past, TensorProto.FLOAT))
        outputs.extend(present)
        return node(
            "com.microsoft.GroupQueryAttention",
            *(qkv if llama else node("Add", qkv, projection[1]), "", "", *past, "lengths", "total"),
            *(["cos", "sin"] if llama else []),
            outputs=[f"{block}.mixed", *present],
            num_heads=model.heads,
            kv_num_heads=model.key_value_heads,
            do_rotary=int(llama),
        )

    def activation(z, block):
        if llama:
            a, b = f"{block}.gate", f"{block}.gated"
            node("Split", z, outputs=[a, b], axis=-1)
            return node("Mul", node("com.microsoft.QuickGelu", a, alpha=1.0), b)
        operator = "FastGelu" if model.activation == "gelu_tanh" else "BiasGelu"
        return node(f"com.microsoft.{operator}", z, f"{block}.up.bias")

    blocks = [f"blocks.{i}" for i in range(model.depth)]
    inner = [f"{block}.{kind}_norm" for block in blocks for kind in ("attention", "feed_forward")]
    norms = iter(["norm", *inner] if bert else [*inner, "norm"])
    w["table"] = np.zeros((NEW_TOKENS, model.width), np.float32) if llama else w.pop("positions")
    tokens, places = node("Gather", "tokens", "ids"), node("Gather", "table", "positions")
    x, h = add_and_norm(places, tokens, next(norms))
    for block in blocks:
        y = node("MatMul", attention(h, block), f"{block}.attention.output_weights")
        x, h = add_and_norm(x, y, next(norms), f"{block}.attention.output_bias")
        y = activation(node("MatMul", h, f"{block}.up.weights"), block)
        y = node("MatMul", y, f"{block}.down.weights")
        x, h = add_and_norm(x, y, next(norms), f"{block}.down.bias")
    if bert:
        node("Identity", h, outputs=["y"])
    else:
        w["head"] = w["tokens"].T
        node("MatMul", h, "head", outputs=["y"])
    used = {name for each in nodes for name in each.input}
    graph = helper.make_graph(
        nodes,
        "peer",
        [helper.make_tensor_value_info(name, kind, None) for name, kind in inputs.items()],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(value, name) for name, value in w.items() if name in used],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def with_onnxruntime(task: Task, threads: int) -> Callable:
    import onnxruntime

    options, model, ids = onnxruntime.SessionOptions(), task.model, task.batch()[0]
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(fused_graph(task), options)

    def encode():
        real = ids != 0
        feed = {"ids": ids, "positions": np.arange(ids.shape[1])[None]}
        (y,) = session.run(None, feed | {"lengths": real.sum(1, np.int32)})
        return (np.float32(real / real.sum(1, keepdims=True))[:, None] @ y)[:, 0]

    def decode():
        names = [each.name for each in session.get_inputs() if "past" in each.name]
        empty = np.zeros((1, model.key_value_heads, 0, model.head_size), np.float32)
        token, past = ids[:, :1], [empty] * len(names)
        for i in range(NEW_TOKENS):
            feed = {"ids": token, "positions": np.int64([[i]])}
            feed |= {"lengths": np.int32([i]), "total": np.array(i + 1, np.int32)}
            logits, *past = session.run(None, feed | dict(zip(names, past, strict=True)))
            token = logits.argmax(-1)
        return logits

    return encode if task.kind == "encode" else decode
