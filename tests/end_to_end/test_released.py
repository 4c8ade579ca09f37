"""The released exit codes and routes."""

import re
import subprocess
import sys
import urllib.error
import urllib.request

from support import RELU, leaky_case, run_cli, save


def test_the_exit_codes_of_the_command(tmp_path, wrong_kernel):
    model = save(tmp_path / "model.onnx", RELU)
    calls = {
        0: (model, "-t", "native"),
        1: (leaky_case(tmp_path / "wrong"), "-t", "native", "--replay", "never"),
        2: (tmp_path / "absent.onnx", "-t", "native"),
        3: (model, "-t", "native:qnn"),
    }
    assert [run_cli("check", *arguments).returncode for arguments in calls.values()] == list(calls)


def test_the_routes_of_the_live_page(tmp_path):
    def fetched(url, **headers):
        try:
            with urllib.request.urlopen(urllib.request.Request(url, headers=headers)) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as refusal:
            with refusal:
                return refusal.code, ""

    command = [sys.executable, "-m", "parity", "serve", save(tmp_path / "model.onnx", RELU), "-t", "web"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
        try:
            url = process.stdout.readline().strip()
            origin, token = re.fullmatch(r"(http://127\.0\.0\.1:\d+)/([\w-]+)/.*", url).groups()
            status, page = fetched(url)
            script = re.search(rf"/{token}/\w+/live\.js", page)[0]
            assert (status, fetched(origin + script)[0]) == (200, 200)
            assert fetched(f"{origin}/{token}/model.onnx")[0] == 404
            assert (fetched(origin)[0], fetched(url, Host="other.invalid")[0]) == (403, 403)
        finally:
            process.terminate()
