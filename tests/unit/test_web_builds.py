"""Which builds of onnxruntime-web a project's sources import."""

import json

import pytest

from parity.targets import sources
from parity.targets.web_builds import imported_builds

CDN = "https://cdn.jsdelivr.net/npm"
USES_IT = {"dependencies": {"onnxruntime-web": "^1.31.0"}}
WEBGPU = 'import * as ort from "onnxruntime-web/webgpu";'
BOTH = {"webgpu", "jsep"}


def variants(folder, files, manifest=None):
    for name, text in {"package.json": json.dumps(manifest or {}), **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return {build.variant for build in imported_builds(folder, None)}


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.js", 'import "onnxruntime-web";', {"jsep"}),
        ("a.js", "\ufeffimport*as ort from'onnxruntime-web'\r\n", {"jsep"}),
        ("a.ts", 'import type { A } from "./a"\nimport {\n  type Tensor,\n  env,\n} from "onnxruntime-web"', {"jsep"}),
        ("a.cjs", "const ort = require('onnxruntime-web/all');", {"jsep"}),
        ("a.mjs", 'export * from "onnxruntime-web/jspi";', {"jspi"}),
        ("a.js", 'const ort = await import(/* @vite-ignore */ "onnxruntime-web/wasm");', {"wasm"}),
        ("a.js", 'const url = "https://example.com"; ' + WEBGPU, {"webgpu"}),
        ("a.js", 'await import(hasGpu() ? "onnxruntime-web/webgpu" : "onnxruntime-web/wasm");', {"webgpu", "wasm"}),
        ("a.js", "await import(`onnxruntime-web/${backend}`);", BOTH),
        ("a.js", f'importScripts("{CDN}/onnxruntime-web@1.31.1/dist/ort.min.js");', {"jsep"}),
        ("a.js", 'import * as ort from "./vendor/ort.webgpu.bundle.min.mjs";', {"webgpu"}),
        ("a.js", f'import * as ort from "{CDN}/onnxruntime-web@1.31.1/+esm";', {"jsep"}),
        ("a.js", f'import {{ pipeline }} from "{CDN}/@huggingface/transformers@3.8.1";', {"jsep"}),
        ("a.js", 'import { pipeline } from "@huggingface/transformers";', BOTH),
        ("a.vue", f"<template><p>It's here</p></template><script setup>{WEBGPU}</script>", {"webgpu"}),
        ("a.html", f'<script src="{CDN}/onnxruntime-web/dist/ort.all.min.js"></script>', {"jsep"}),
        ("a.html", '<script type="importmap">{"imports": {"ort": "./ort.jspi.min.mjs"}}</script>', {"jspi"}),
    ],
)
def test_each_way_to_import_a_build(tmp_path, name, text, expected):
    assert variants(tmp_path, {f"src/deep/{name}": text}) == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.js", '// import "onnxruntime-web";'),
        ("a.js", '/** @type {import("onnxruntime-web").Tensor} */'),
        ("a.js", """const help = 'import "onnxruntime-web"';"""),
        ("a.js", f'ort.env.wasm.wasmPaths = "{CDN}/onnxruntime-web@1.31.1/dist/";'),
        ("a.js", 'ort.env.wasm.wasmPaths = "/vendor/onnxruntime-web";'),
        ("a.js", 'import url from "onnxruntime-web/ort-wasm-simd-threaded.jsep.wasm?url";'),
        ("a.js", 'import { run } from "./ort.js"; // It wraps onnxruntime-web.'),
        ("a.ts", 'import type { Tensor } from "onnxruntime-web";'),
        ("a.ts", 'import { type Tensor, type Env } from "onnxruntime-web";'),
        ("a.ts", 'let ort: typeof import("onnxruntime-web"); let x: import("onnxruntime-web").Tensor;'),
        ("vite.config.js", 'export default { optimizeDeps: { exclude: ["onnxruntime-web"] } };'),
        ("a.html", '<!-- <script src="ort.min.js"></script> --><pre>import "onnxruntime-web"</pre>'),
        ("README.md", 'import "onnxruntime-web"'),
        *(
            (name, 'import "onnxruntime-web";')
            for name in ("a.d.ts", "a.test.ts", "dist/a.js", ".next/a.js", "node_modules/a/a.js", "repro/a/repro.mjs")
        ),
    ],
)
def test_what_does_not_ship_adds_no_build(tmp_path, name, text):
    assert variants(tmp_path, {"main.js": WEBGPU, name: text}, USES_IT) == {"webgpu"}


def test_several_imports_are_each_a_build(tmp_path):
    assert variants(tmp_path, {"main.js": WEBGPU, "worker.js": 'import "onnxruntime-web";'}) == BOTH


def test_where_the_sources_do_not_tell_it_is_both_and_without_the_package_neither(tmp_path):
    assert variants(tmp_path, {"main.js": "await import(name);"}, USES_IT) == BOTH
    assert variants(tmp_path, {}) == set()


def test_a_project_that_is_too_large_to_read_gets_both(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_MOST_ENTRIES", 2)
    assert variants(tmp_path, {"main.js": WEBGPU, "src/worker.js": ""}, USES_IT) == BOTH


@pytest.mark.parametrize(("wanted", "expected"), [("^3.8.0", {"jsep"}), ("~4.3.2", {"webgpu"}), ("latest", BOTH)])
def test_transformers_js_that_is_not_installed_goes_by_the_range_asked_for(tmp_path, wanted, expected):
    assert variants(tmp_path, {}, {"dependencies": {"@huggingface/transformers": wanted}}) == expected
