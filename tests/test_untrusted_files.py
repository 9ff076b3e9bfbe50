"""A file can run no code and claim no large size, and saving respects what it replaces."""

import io
import json
import os
import pickle
import stat
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxlik as jl
from jaxlik.data import operations
from jaxlik.data.columns import Factor
from jaxlik.data.expressions import evaluate
from jaxlik.data.formula import parse
from jaxlik.data.syntax import parse_expression
from jaxlik.data.table import read_table
from jaxlik.storage import archive
from jaxlik.streaming.processes import decoded, encoded


@pytest.mark.parametrize(
    "expression",
    [
        *("I(x[print])", "np.load('f')", "x.to_csv('f')", "I(x).__class__", "x.T", "np.random"),
        *("(lambda: 1)()", "I([v for v in x])", "I(f'{x}')", "C(x, print)", "C(x, I(x))"),
        *("scale(x, _state=x)", "scale(x, **y)", "log(*x)", "np.exp(x, x)", "np.round(x, out=x)"),
        *("I(x + 9 ** 9 ** 9)", "I(x + (1 << 10 ** 10))", "I(x + I(9) ** 10 ** 9)"),
        *("C(x, levels=[0] * 10 ** 9)", "I(x == 'a' * 10 ** 9)", "np.clip('a', None, None) * 9"),
        *("poly(x, 10 ** 9)", "bs(x, df=1e9)", "bs(x, 5, None, 999)", "cr(x, df=np.exp(30))"),
        *("scale(x)[:, None]", "poly(x, 1) * scale(x)", "poly(poly(x, 9), 9)", "x @ x"),
        *("scale(x) + [[1], [2]]", "-" * 150 + "x"),
    ],
)
def test_outside_the_closed_set(expression):
    assert not operations.is_closed(parse_expression(expression))


def test_the_closed_set_needs_no_eval_and_no_builtin(monkeypatch):
    monkeypatch.setattr(operations, "eval", None, raising=False)
    x = np.array([1.0, 2.0, 6.0])
    table = read_table({"x": x, "g": ["a", "it's", "a"], "X": np.c_[x, -x]})
    for expression, wanted in {
        "I(-x ** 2 // 3 % 5 + 10 ** 20 * 0)": -(x**2) // 3 % 5,
        'np.where((x > 1) & ~(g == "it\'s"), np.clip(x, None, 5), pi)': [np.pi, np.pi, 5],
        "center(X[:, 1]) * np.isin(x, [1, 6])": [2, 0, -3],
        "poly(x, 2, raw=True)[:, 1]": x**2,
    }.items():
        assert_allclose(evaluate(expression, table).values, wanted)
    with pytest.raises(jl.DataError, match="no column 'print'"):
        evaluate("I(print)", table)
    with pytest.raises(jl.Error, match="Cannot evaluate"):
        evaluate("np.where(x > 0, g, g) * 10 ** 10", table)


def test_a_formula_that_expands_without_end():
    for formula in "*".join(f"x{k}" for k in range(40)), "(a + b + c) ** 99":
        with pytest.raises(jl.ModelError, match="expands to over 200,000 terms"):
            parse(formula)


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    t = np.arange(80.0)
    data = {"x": np.sin(t), "g": np.tile(["a", "b"], 40), "y": np.cos(t * t)}
    path = tmp_path_factory.mktemp("saved") / "fit"
    jl.glm("y ~ bs(x, df=3) + g").fit(data).save(path)
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def written(path, members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return path


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def header(shape, descr="<f8"):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": descr, "fortran_order": False, "shape": shape}
    )
    return file.getvalue()


@pytest.mark.parametrize(
    "change",
    [
        lambda m: {"0.npy": header((10**10,))},
        lambda m: {"0.npy": header((0, 10**12))},
        lambda m: {"0.npy": header((1,), "|O") + pickle.dumps(1)[:8].ljust(8)},
        lambda m: {"0.npy": header((2**22,)) + bytes(2**25)},
        lambda m: {"fit.json": m["fit.json"] + b" " * 2**25},
        lambda m: {"fit.json": b"[" * 10**5},
    ],
    ids=["long array", "empty array", "objects", "zeros", "spaces", "brackets"],
)
def test_members_that_claim_too_much(change, members, tmp_path):
    path = written(tmp_path / "fit", members | change(members))

    def refused():
        with pytest.raises(jl.Error, match="damaged"):
            jl.load(path)

    assert peak_bytes(refused) < 2**21


def with_one_changed(value, replacement):
    """Copies of some JSON, each with another of its whole numbers or truth values replaced."""
    if isinstance(value, int):
        yield replacement
    elif isinstance(value, list | dict):
        for key in value if isinstance(value, dict) else range(len(value)):
            for changed in with_one_changed(value[key], replacement):
                copy = value.copy()
                copy[key] = changed
                yield copy


def test_no_number_in_a_file_is_taken_as_a_size(members, tmp_path):
    new = {"x": [0.5], "g": ["a"]}
    documents = list(with_one_changed(json.loads(members["fit.json"]), 10**13))
    assert len(documents) > 30
    for document in documents:
        path = written(tmp_path / "fit", members | {"fit.json": json.dumps(document)})
        try:  # a size so great would raise MemoryError
            fit = jl.load(path)
            str(fit), fit.test_terms("wald"), fit.predict(new)
        except jl.Error:
            continue


@pytest.mark.parametrize(
    ("part", "name"),
    [("known", "loglik"), ("known", "bic"), ("covariance", "inflation"), ("covariance", "dof")],
)
def test_a_figure_that_is_no_number(part, name, members, tmp_path):
    content, _ = archive.read(path := written(tmp_path / "fit", members))
    content[part][name] = "1"
    archive.write(path, content)
    with pytest.raises(jl.Error, match="damaged"):
        jl.load(path)


@pytest.mark.parametrize(
    "recipe",
    [
        {"call": "arma", "formula": "y ~ x", "order": (10**9, 0)},
        {"call": "mvnormal", "columns": tuple(map(str, range(10**4)))},
        {"formula": "y ~ x", "family": ("normal", *[("truncated", 0.0, None)] * 99)},
        {"formula": f"y ~ x + ({'*'.join('abcdefghijklmnopqrstuvw')} | g)", "family": ("normal",)},
    ],
    ids=["order", "columns", "family", "terms"],
)
def test_a_model_too_large_for_its_file(recipe, members, tmp_path):
    content, _ = archive.read(path := written(tmp_path / "fit", members))
    archive.write(path, content | {"recipe": recipe})
    with pytest.raises(jl.Error, match=r"wrong size|expands"):
        jl.load(path)


def test_learned_constants_are_bounded(members, tmp_path):
    content, _ = archive.read(path := written(tmp_path / "fit", members))
    content["designs"]["mu"]["state"]["bs(x, df=3)"]["knots"] = np.linspace(-1, 1, 10**5)
    archive.write(path, content)
    with pytest.raises(jl.Error, match="design of 'mu' has the wrong size"):
        jl.load(path)


@pytest.mark.skipif(os.name != "posix", reason="needs modes and symbolic links")
def test_saving_keeps_rights_and_follows_links(members, tmp_path):
    fit = jl.load(written(tmp_path / "source", members))
    target, link = tmp_path / "target", tmp_path / "link"
    link.symlink_to("target")
    fit.save(link)  # it points to nothing yet
    for mode in 0o600, 0o664:
        target.write_text("old")
        target.chmod(mode)
        fit.save(link)
        assert link.is_symlink()
        assert stat.S_IMODE(target.stat().st_mode) == mode
        assert jl.load(target).labels == fit.labels
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        fit.save(tmp_path / "pipe")


def test_processes_exchange_plain_data_only():
    factor = Factor(np.array([1, 0], np.int32), ("a", 2), True)
    sent = [parse("`a b` + log(x)"), {"n": 2**70, 3: (np.inf, None)}, factor, np.eye(2).T]
    formula, numbers, column, matrix = decoded(encoded(sent) + bytes(99))
    assert [formula, numbers, column.levels] == [*sent[:2], ("a", 2)]
    assert_allclose(matrix, np.eye(2))
    with pytest.raises(TypeError, match="not plain data"):
        encoded(pd.Series([1.0]))
    for message in pickle.dumps(print), b'[{"record": ["Popen", []]}, []]\n':
        with pytest.raises((ValueError, KeyError)):
            decoded(message)
