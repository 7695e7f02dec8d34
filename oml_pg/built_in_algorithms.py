"""The built-in algorithms by name: the module of `algorithms/` for each, and its title on pages.

The module declares it under its name in capitals. This list stands below that package so that
installing the catalog can read it.
"""

WITH_MODEL_CLASS = {
    "gbm": ("gbm", "Gradient boosting"),
    "glm_ridge": ("glm", "Ridge linear model"),
    "nn": ("nn", "Neural network"),
    "extra_trees": ("forest", "Extra trees"),
    "glm": ("glm", "Linear model"),
    "rf": ("forest", "Random forest"),
    "svm_gaussian": ("svm", "Gaussian support vector machine"),
    "svm_linear": ("svm", "Linear support vector machine"),
    "nb": ("nb", "Naive Bayes"),
    "dt": ("dt", "Decision tree"),
}
"""Those with a model class and Oracle-style settings, which the `automl` classes can use."""
BUILT_IN = WITH_MODEL_CLASS | {
    "knn": ("knn", "Nearest neighbours"),
    "mars": ("mars", "Adaptive regression splines"),
    "stepwise": ("glm", "Stepwise linear model"),
    "ordinal": ("ordinal", "Ordinal regression"),
    "bayesian_linear": ("bayesian_linear", "Bayesian linear model"),
    "poisson": ("poisson", "Poisson regression"),
    "quantile_forest": ("quantile_forest", "Quantile forest"),
    "loess": ("loess", "Local linear regression"),
    "random_machines": ("random_machines", "Random machines"),
    "hybrid_gbm": ("hybrid_gbm", "Boosted trees on a linear start"),
    "spline_nn": ("nn", "Neural network with learned curves"),
    "kernel_ridge": ("kernel_ridge", "Kernel ridge regression"),
    "tfidf": ("tfidf", "Linear model on words"),
    "tfidf_gbm": ("tfidf", "Boosted trees on a linear model of words"),
}
MONOTONE = ("gbm", "hybrid_gbm", "glm_ridge")
"""Those that can keep monotone constraints."""
