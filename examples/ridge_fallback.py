"""Two Ridge regressions that look alike. scikit-learn-intelex accelerates only one.

pip install scikit-learn-intelex
truelap run examples/ridge_fallback.py
"""

from sklearnex import patch_sklearn

patch_sklearn(verbose=False)

from sklearn.datasets import make_regression  # noqa: E402
from sklearn.linear_model import Lasso, Ridge  # noqa: E402

X, y = make_regression(n_samples=20_000, n_features=100, noise=1.0, random_state=0)

Ridge().fit(X, y).predict(X)
Ridge(positive=True).fit(X, y).predict(X)
Lasso().fit(X, y)
