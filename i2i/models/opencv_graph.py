"""Rewrites an ONNX graph of fixed shapes with the operators that OpenCV 4 reads."""

import numpy as np
import onnx
import onnxscript.optimizer
from onnx import numpy_helper

MOST_FOLDED_NUMBERS = 2**22


def for_opencv(model: onnx.ModelProto) -> onnx.ModelProto:
    """Returns a graph of the same function.

    OpenCV cannot gather from a constant, and adds or drops only one axis at a time. So constants
    are computed beforehand, and changes of axes become reshapes.
    """
    folded = onnxscript.optimizer.optimize(
        model, input_size_limit=MOST_FOLDED_NUMBERS, output_size_limit=MOST_FOLDED_NUMBERS
    )
    model = onnx.shape_inference.infer_shapes(folded)
    graph = model.graph
    shapes = {
        value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim]
        for value in (*graph.value_info, *graph.output)
    }
    for node in graph.node:
        if node.op_type in ("Squeeze", "Unsqueeze"):
            shape = np.array(shapes[node.output[0]], np.int64)
            graph.initializer.append(numpy_helper.from_array(shape, f"{node.output[0]}_shape"))
            node.op_type, node.input[1:] = "Reshape", [graph.initializer[-1].name]
    used = {name for node in graph.node for name in node.input}
    for unused in [each for each in graph.initializer if each.name not in used]:
        graph.initializer.remove(unused)
    return model
