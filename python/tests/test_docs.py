"""Runs every Python example of the manual. Those of one page build on each other."""

import re
from pathlib import Path

import pytest
from support import ROOT

EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if EXAMPLE.search(page.read_text())
]
S3_VARIABLES = {
    "LAKE_ENDPOINT": "AWS_ENDPOINT_URL",
    "LAKE_KEY": "AWS_ACCESS_KEY_ID",
    "LAKE_SECRET": "AWS_SECRET_ACCESS_KEY",
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(
    page: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, request: pytest.FixtureRequest
) -> None:
    text, names = page.read_text(), {"__name__": "__main__"}
    if "SparkSession" in text:
        request.getfixturevalue("spark")
    monkeypatch.chdir(tmp_path)
    for example in EXAMPLE.finditer(text):
        code = example[1]
        if "s3://" in code:
            for variable, option in S3_VARIABLES.items():
                monkeypatch.setenv(variable, request.getfixturevalue("s3")[option])
        if "lakewright://" in code:
            host, _ = request.getfixturevalue("serve")(request.getfixturevalue("table").location)
            code = re.sub(r"(?<=lakewright://)[^?/\"']*", host, code)
        # The padding gives a failure the page's own line numbers.
        exec(compile("\n" * text.count("\n", 0, example.start(1)) + code, page, "exec"), names)
