"""The folder that `parity export` writes."""

import json
import sys

import pytest

from parity.records.errors import UsageError
from parity.targets.web import pyodide
from parity.workflows.sites.export import Invitation
from parity.workflows.sites.export.folder import MANIFEST, site_folder


def make(out, *names):
    with site_folder(out) as site:
        for name in names:
            site.place(name).write_text(name)


def files_in(out):
    return sorted(path.relative_to(out).as_posix() for path in out.rglob("*") if path.name != MANIFEST)


def test_a_new_export_replaces_its_own_files_and_keeps_the_users(tmp_path):
    make(tmp_path, "index.html", "old/a")
    (tmp_path / "CNAME").write_text("mine")
    make(tmp_path, "index.html", "new/b")
    assert files_in(tmp_path) == ["CNAME", "index.html", "new", "new/b"]
    with pytest.raises(UsageError, match="CNAME is in the way"):
        make(tmp_path, "CNAME")
    assert (tmp_path / "CNAME").read_text() == "mine"


def test_an_export_that_fails_leaves_what_was_there(tmp_path):
    make(tmp_path / "earlier", "index.html")
    for name in ("earlier", "new"):
        with pytest.raises(KeyboardInterrupt), site_folder(tmp_path / name) as site:
            site.place("index.html").write_text("half")
            raise KeyboardInterrupt
    assert files_in(tmp_path) == ["earlier", "earlier/index.html"]
    assert (tmp_path / "earlier/index.html").read_text() == "index.html"


def test_a_manifest_cannot_reach_outside_its_folder(tmp_path):
    make(tmp_path / "site", "index.html")
    (tmp_path / "precious").write_text("mine")
    listed = ["index.html", "../precious", str(tmp_path / "precious")]
    (tmp_path / "site" / MANIFEST).write_text(json.dumps({"made_by": "parity export", "files": listed}))
    make(tmp_path / "site", "index.html")
    assert (tmp_path / "precious").exists()


def test_precompile_says_what_it_needs(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "pyodide_build", None)
    with pytest.raises(UsageError, match=r"pyodide-build on Python 3\.14"):
        pyodide.bundle(precompiled=True)


@pytest.mark.parametrize(
    ("contact", "url"),
    [
        (" dev+gpu@example.com", "mailto:dev%2Bgpu@example.com"),
        ("https://example.com/issues/7", "https://example.com/issues/7"),
        ("javascript:alert(1)", ""),
        ("Sam, in the chat", ""),
    ],
)
def test_a_contact_is_a_link_only_to_mail_or_to_the_web(contact, url):
    assert Invitation(contact).contact_url == url
