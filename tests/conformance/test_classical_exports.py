"""Models that scikit-learn, LightGBM and XGBoost train, as their exporters write them."""

import json

import numpy as np
import onnx
import pytest
from harness import BACKENDS, Session, assert_same, reference

from texelrt.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore")

_generator = np.random.default_rng(0)
X = _generator.standard_normal((260, 6)).astype(np.float32)
X[:, 5] = _generator.integers(4, size=len(X))
WITH_GAPS = np.where(_generator.random(X.shape) < [0.15, 0.15, 0, 0, 0, 0], np.nan, X)
VALUE = X[:, 0] * X[:, 1] + X[:, 2] + X[:, 5] % 2 + _generator.normal(0, 0.3, len(X))
TARGETS = {
    "value": VALUE,
    "two": (VALUE > 0.5).astype(np.int64),
    "names": np.array(["low", "fair", "good", "high"])[np.digitize(VALUE, [-0.5, 0.5, 1.5])],
}
TRAINED = 160


def estimators():
    """By name: the estimator, its targets, and whether it takes missing values."""
    from sklearn import compose, ensemble, impute, linear_model, neighbors, neural_network, pipeline, preprocessing, svm

    numeric = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    columns = compose.make_column_transformer((numeric, list(range(5))), (preprocessing.OneHotEncoder(), [5]))
    return {
        "pipeline": (pipeline.make_pipeline(columns, linear_model.LogisticRegression()), "names", True),
        "logistic": (linear_model.LogisticRegression(), "two", False),
        "ridge": (linear_model.Ridge(), "value", False),
        "svc": (svm.SVC(probability=True, random_state=0), "names", False),
        "binary svc": (svm.SVC(kernel="poly"), "two", False),
        "svr": (svm.SVR(), "value", False),
        "forest": (ensemble.RandomForestClassifier(10, random_state=0), "names", False),
        "binary forest": (ensemble.RandomForestClassifier(20, random_state=0), "two", False),
        "boosting": (ensemble.GradientBoostingClassifier(n_estimators=8, random_state=0), "two", False),
        "boosted values": (ensemble.GradientBoostingRegressor(n_estimators=8, random_state=0), "value", False),
        "mlp": (neural_network.MLPClassifier((8,), max_iter=20, random_state=0), "names", False),
        "neighbours": (neighbors.KNeighborsClassifier(), "names", False),
    }


def check(model, x):
    name = model.graph.input[0].name
    batches = [{name: x[TRAINED:]}, {name: x[:37]}]
    for backend in BACKENDS:
        with Session(model, backend) as session:
            for feeds in batches:
                assert_same(session.run(None, feeds), reference(model, feeds))
            yield {label.split()[0] for label in session.stats().host_nodes}


@pytest.mark.parametrize("name", estimators())
def test_scikit_learn(name):
    from skl2onnx import to_onnx

    estimator, target, has_gaps = estimators()[name]
    x = WITH_GAPS if has_gaps else X
    model = to_onnx(estimator.fit(x[:TRAINED], TARGETS[target][:TRAINED]), x[:1])
    for on_host in check(model, x):
        assert target == "names" or on_host <= {"ZipMap"}


def test_text():
    from skl2onnx import to_onnx
    from sklearn import feature_extraction, naive_bayes, pipeline

    words = np.array(["Oak", "elm", "fir", "moss", "a", "the", "yew,", "ash."])
    texts = np.array([" ".join(np.random.default_rng(at).choice(words, 1 + at % 6)) for at in range(len(X))], object)
    steps = pipeline.make_pipeline(
        feature_extraction.text.TfidfVectorizer(ngram_range=(1, 2)), naive_bayes.MultinomialNB()
    )
    options = {feature_extraction.text.TfidfVectorizer: {"locale": "C"}}
    model = to_onnx(steps.fit(texts, TARGETS["two"]), texts[:1].astype(str), options=options)
    assert all("Tokenizer" in on_host for on_host in check(model, texts))


def boosted(library, target):
    onnxmltools = pytest.importorskip("onnxmltools")
    module, kind = pytest.importorskip(library), "Regressor" if target == "value" else "Classifier"
    y = VALUE if target == "value" else np.unique(TARGETS[target], return_inverse=True)[1]
    inputs = [("x", onnxmltools.convert.common.data_types.FloatTensorType([None, X.shape[1]]))]
    if library == "xgboost":
        trained = getattr(module, f"XGB{kind}")(n_estimators=8, n_jobs=1).fit(WITH_GAPS, y)
        return onnxmltools.convert_xgboost(trained, initial_types=inputs)
    trained = getattr(module, f"LGBM{kind}")(n_estimators=8, min_child_samples=5, n_jobs=1, verbose=-1)
    return onnxmltools.convert_lightgbm(trained.fit(WITH_GAPS, y, categorical_feature=[5]), initial_types=inputs)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("library", ["lightgbm", pytest.param("xgboost", marks=pytest.mark.large)])
def test_boosting_libraries(library, target):
    assert all(on_host <= {"ZipMap"} for on_host in check(boosted(library, target), WITH_GAPS))


def test_the_command_line_takes_maps(tmp_path, capsys):
    onnx.save(boosted("lightgbm", "two"), path := str(tmp_path / "model.onnx"))
    np.save(rows := str(tmp_path / "x.npy"), X[:1])
    assert main(["verify", path]) == 0
    capsys.readouterr()
    assert main(["run", path, "-i", rows, "--json"]) == 0
    shapes = {output["name"]: output["shape"] for output in json.loads(capsys.readouterr().out)["outputs"]}
    assert shapes == {"label": [1], "probabilities": [1, 2], "probabilities.keys": [2]}
