"""The HTML report: one file that loads nothing."""

from __future__ import annotations

from html import escape

from parity.records.results import Result


def render(result: Result) -> str:
    from parity.report.terminal import plain_text

    return f'<!doctype html><meta charset="utf-8"><title>parity</title><pre>{escape(plain_text(result))}</pre>\n'
