"""The package's shape, and the code that the docs show."""

import ast
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = [
    *(
        "errors",
        "lazy",
        "arrays",
        "device",
        "settings",
        "record",
        "progress",
        "plotting",
        "special",
        "implicit",
        "rewriting",
        "lapack",
        "recurrence",
        "kalman",
        "parameters",
        "data",
        "optimize",
        "likelihood",
    ),
    *(
        "families",
        "estimation",
        "streaming",
        "inference",
        "bayes",
        "checking",
        "storage",
        "summary",
        "fit",
        "many",
        "fits",
        "comparison",
        "model",
        "models",
        "loading",
    ),
]


def test_imports_point_down():
    for path in (ROOT / "jaxlik").rglob("*.py"):
        layer = path.relative_to(ROOT / "jaxlik").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())) if layer != "__init__" else ():
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxlik"):
                for target in node.module.split(".")[1:2] or [name.name for name in node.names]:
                    assert LAYERS.index(target) <= LAYERS.index(layer), f"{path} imports {target}"


def test_importing_starts_no_backend_and_loads_no_extras():
    script = """
import sys, jax, jaxlik
jax.config.update("jax_num_cpu_devices", 3)  # refused once an array exists
assert jax.numpy.zeros(1).dtype == "float64"
assert not {"formulaic", "optax", "matplotlib", "tqdm", "blackjax"} & set(sys.modules)
repr(jaxlik.Model(lambda p, d: -((d.y - p.m) ** 2), {"m": 0.0}).fit({"y": [1, 2.5]}))
assert "pandas" not in sys.modules
"""
    subprocess.run(
        [sys.executable, "-c", script], check=True, env=os.environ | {"JAX_PLATFORMS": "cpu"}
    )


def test_quickstart_prints_the_published_figures(capsys):
    runpy.run_path(str(ROOT / "examples/quickstart.py"))
    printed = capsys.readouterr().out
    for figure in "-3.05970", "1.25935", "0.161486", "0.0649801", "-12.712287", "8.87192":
        assert printed.count(figure) >= 2  # by hand, and built in
    for figure in "5.902", "6.176", "1.175256", "1.034716", "1.334884", "2.635085":
        assert figure in printed


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_docs_run_and_their_links_resolve(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\(([^)#:]+)[#)]", text):
        assert (page.parent / target).exists(), target
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
