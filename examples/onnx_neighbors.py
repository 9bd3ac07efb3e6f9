"""Which operators make scikit-learn's RadiusNeighborsRegressor slow, once it is an ONNX model?

Needs skl2onnx, and truelap's extras `onnx` and `plot`. Writes onnx_neighbors.png.
"""

import numpy as np
from onnx import helper, numpy_helper
from skl2onnx import to_onnx
from sklearn.datasets import make_regression
from sklearn.neighbors import RadiusNeighborsRegressor

import truelap


def clamp_indices(model):
    """skl2onnx gives a point outside the radius the index -1, which newer runtimes refuse.

    That point's weight is 0, so any valid index gives the same prediction.
    """
    nodes = model.graph.node
    place = next(at for at, node in enumerate(nodes) if node.op_type == "ArrayFeatureExtractor")
    indices, nodes[place].input[1] = nodes[place].input[1], "clamped"
    nodes.insert(place, helper.make_node("Max", [indices, "zero"], ["clamped"], name="clamp"))
    model.graph.initializer.append(numpy_helper.from_array(np.zeros(1, np.int64), "zero"))


X, y = make_regression(1000, n_features=200, random_state=0)
regressor = RadiusNeighborsRegressor(radius=17).fit(X, y)
model = to_onnx(regressor, X, options={"optim": "cdist"}, target_opset=17)
clamp_indices(model)

profile = truelap.profile_onnx(model, inputs={"X": X[:100]})
profile.report(top=8)
profile.save("onnx_neighbors.png")
