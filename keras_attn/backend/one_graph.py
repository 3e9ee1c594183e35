"""TensorFlow's inference on a CPU: one graph for all shapes, whose operations run in turn."""

import contextlib
import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import keras

from keras_attn.backend.guards import is_traced
from keras_attn.checks import Tensor

# The graph that is being traced, and whether it is meant to run in turn.
_TRACE = contextvars.ContextVar[tuple[Any, bool]]("trace", default=(None, False))


class _HasBranch(BaseException):
    """Ends a trace. Keras would reword an `Exception`, and a user's layer might catch it."""


def graph_for_all_shapes(
    function: Callable[..., Any],
    variables: Sequence[keras.Variable],
    example: Sequence[Any],
    without_onednn: bool,
) -> Callable[..., Any]:
    """Traces a function of arrays that have the ranks and types of those in `example`."""
    import tensorflow as tf

    signature = [tf.TensorSpec([None] * array.ndim, array.dtype) for array in example]
    body = _as_written(function) if without_onednn else function

    def trace(is_in_turn: bool) -> Any:
        def marked(*inputs: Tensor) -> Any:
            _TRACE.set((tf.compat.v1.get_default_graph(), is_in_turn))
            _read_without_copies(variables)
            return body(*inputs)

        graph = tf.function(marked, input_signature=signature, autograph=False)
        return contextvars.copy_context().run(graph.get_concrete_function)

    # One operation at a time, each on all cores: handing small ones to threads costs more.
    in_turn = tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR")
    with contextlib.suppress(_HasBranch):
        traced = in_turn(trace)(is_in_turn=True)
        if not _may_deadlock(traced):
            return _on_the_first_cpu(in_turn(traced))
    # Anew, as the calls inside a graph keep the executor under which they were traced.
    return trace(is_in_turn=False)


def announce_branch(condition: Tensor) -> None:
    """Spares the rest of a trace that this branch makes useless."""
    if runs_as_traced(condition) and _TRACE.get()[1]:
        raise _HasBranch


def runs_as_traced(x: Tensor) -> bool:
    """Whether `x` is in the graph that `graph_for_all_shapes` is tracing.

    Not so in a layer's own `tf.function`, which XLA may compile, nor under `vectorized_map`.
    """
    if (wanted := _TRACE.get()[0]) is None or not is_traced(x):
        return False
    graph = x.graph
    while graph is not wanted and getattr(graph, "is_control_flow_graph", False):
        graph = graph.outer_graph
    return graph is wanted and "loop_body" not in x.name


def _read_without_copies(variables: Sequence[keras.Variable]) -> None:
    """Once a table has had a sparse update, as from SGD, TensorFlow copies it at every read."""
    import tensorflow as tf

    for table in (each.value for each in variables if each.ndim > 1):
        if isinstance(table, tf.Variable) and not isinstance(
            table, tf.distribute.DistributedValues
        ):
            tf.raw_ops.DisableCopyOnRead(resource=table.handle)


def _as_written(function: Callable[..., Any]) -> Callable[..., Any]:
    """In a loop of one turn. Run in turn, its body gets neither the graph optimiser nor oneDNN."""
    import tensorflow as tf

    def run(*inputs: Tensor) -> Any:
        outputs: Any = None
        tensors: list[Tensor] = []

        def body(*_: Tensor) -> tuple[bool, Tensor]:
            nonlocal outputs, tensors
            outputs = function(*inputs)
            leaves = tf.nest.flatten(outputs, expand_composites=True)
            tensors = [*filter(tf.is_symbolic_tensor, leaves), tf.constant(0)]  # Never empty.
            return False, tf.raw_ops.OptionalFromValue(components=tensors)

        # A box, as a loop's variables must have their types before its body is traced.
        _, box = tf.while_loop(lambda go, _: go, body, (True, tf.raw_ops.OptionalNone()))
        types, shapes = [x.dtype for x in tensors], [x.shape for x in tensors]
        found = tf.raw_ops.OptionalGetValue(optional=box, output_types=types, output_shapes=shapes)

        def unboxed(leaf: Any) -> Any:
            return found.pop(0) if tf.is_symbolic_tensor(leaf) else leaf

        return tf.nest.map_structure(unboxed, outputs, expand_composites=True)

    return run


def _on_the_first_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    import tensorflow as tf

    def run(*inputs: Any) -> Any:
        with tf.device("CPU:0"):
            return function(*inputs)

    return run


def _may_deadlock(traced: Any) -> bool:
    """Run in turn, a branch, a call or a copy between devices holds a thread and needs another."""
    import tensorflow as tf

    definition = traced.graph.as_graph_def()
    bodies = (definition.node, *(function.node_def for function in definition.library.function))
    nodes = [node for body in bodies for node in body]
    home = tf.DeviceSpec.from_string(_on_the_first_cpu(tf.identity)(0).device)
    devices = {each.device for each in (*nodes, *traced.captured_inputs)}
    return any(node.op.endswith(("If", "Case", "PartitionedCall")) for node in nodes) or any(
        home.make_merged_spec(tf.DeviceSpec.from_string(name)) != home for name in devices
    )
