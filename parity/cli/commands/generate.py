from pathlib import Path
from typing import Annotated, Any

import typer

from parity.cli import options as flags
from parity.cli.results import BASELINE, REPORTS, finish, take_reports
from parity.records import file_list
from parity.records.errors import UsageError
from parity.records.options import names_a_model


@flags.with_options(
    flags.TARGETS,
    flags.DEVICES,
    flags.VERDICT,
    {"reference": flags.FIDELITY["reference"]},
    flags.LANGUAGE_MODEL,
    flags.REPRO,
    flags.WORKERS,
    flags.SESSION,
    REPORTS,
    BASELINE,
)
def command(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL_DIR|MODEL.gguf",
            help="A folder with genai_config.json, or with onnx/model*.onnx, tokenizer.json and config.json; "
            "one .onnx in it; or a .gguf file. On Hugging Face: hf:OWNER/NAME[/FILE].",
        ),
    ],
    prompt: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The text to go on from.", show_default=False)
    ] = None,
    prompt_file: flags.PromptFile = None,
    tokens: Annotated[
        int, typer.Option("--tokens", "--max-new-tokens", metavar="N", min=1, help="How many tokens to generate.")
    ] = 32,
    no_chat: flags.NoChat = False,
    save: Annotated[str | None, typer.Option(metavar="DIR", help="Write the recorded steps as a case.")] = None,
    llama_server: Annotated[
        str | None, typer.Option(metavar="FILE", help="For .gguf: llama.cpp's server. Default: the one on PATH.")
    ] = None,
    **options: Any,
) -> None:
    """Generate text greedily in the browser and natively, and judge every step."""
    from parity.checker import Checker, engine_of
    from parity.cli.console import progress
    from parity.workflows.suites.baseline_names import as_run_of
    from parity.workflows.suites.settings import with_settings

    reports = take_reports(options)
    prompts = flags.all_prompts([] if prompt is None else [prompt], prompt_file)
    if not prompts:
        raise UsageError("Give the text to go on from: --prompt TEXT")
    is_gguf = _is_gguf(Path(model))
    if is_gguf and (prompts[1:] or "max_kl" in options or names_a_model(options.get("reference", ""))):
        raise UsageError("A .gguf model takes one prompt, and cannot be held against an original.")
    file_list.reads(llama_server, "llama.cpp's server")
    if llama_server and not is_gguf:
        raise UsageError(f"--llama-server is for .gguf files, and {model} is none.")
    if is_gguf and save:
        raise UsageError("--save is for ONNX models: the steps of a .gguf make no case.")
    if save:
        file_list.writes_into(save, "--save")
    if is_gguf and "as_" in options:
        raise UsageError("--as is for ONNX models: llama.cpp cannot be made to play another device.")
    with progress() as tell, Checker(progress=tell, **with_settings(options, model)) as checker:
        if is_gguf:
            from parity.model import hub
            from parity.workflows.pipelines import gguf

            path = hub.download(name) if (name := hub.parse(model)) else model
            result = gguf.generate(engine_of(checker), path, prompts[0], tokens, llama_server)
        else:
            from parity.workflows.pipelines.generate import generate

            result = generate(engine_of(checker), model, prompts, tokens, chat=not no_chat, save=save, typed=options)
    finish(as_run_of(result, f"{_short_name(model)}: {prompts[0]}"), reports)


def _short_name(model: str) -> str:
    """The same from any directory. An export's own name says little, so it has its folders too."""
    path = Path(model).absolute()
    return "/".join(path.parts[-3:]) if path.suffix.lower() == ".onnx" else path.name


def _is_gguf(path: Path) -> bool:
    """By its first bytes too, as Ollama stores models under their hashes."""
    if path.suffix.lower() == ".gguf":
        return not path.is_dir()
    try:
        with path.open("rb") as file:
            return file.read(4) == b"GGUF"
    except OSError:
        return False
