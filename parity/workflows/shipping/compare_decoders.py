"""A language model's exports are held against their original on prompts, by their next-token distributions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

from parity.checking.engine import Engine
from parity.model.decoder import TOKENS
from parity.model.decoder_runs import decoder_of
from parity.model.exports import ExportFile, original_beside
from parity.model.model import Model
from parity.model.precision import Loss, loss_between
from parity.records.errors import UsageError
from parity.records.options import Options
from parity.workflows.pipelines.generate.decoder import Decoder
from parity.workflows.pipelines.generate.fidelity import ExportVerdict, OriginalLanguageModel, Prompts
from parity.workflows.pipelines.generate.folder import ModelFolder, find_folder

_LEAST_LOSSY_FIRST: tuple[Loss, ...] = ("none", "float16", "quantised")


def is_language_model(model: Model) -> bool:
    """True for a decoder with a cache that takes a prompt of any length, and gives logits."""
    layout = decoder_of(model)
    if layout is None or not layout.logits:
        return False
    tokens = [spec for spec in model.inputs if spec.name == layout.inputs.get(TOKENS)]
    return any(spec.shape and isinstance(spec.shape[-1], str) for spec in tokens)


def least_lossy(models: Mapping[ExportFile, Model]) -> ExportFile:
    """The original among a language model's exports. Many are trained in half precision, and have no float32 one."""
    losses = {file: loss_between(model, None) for file, model in models.items()}
    best = min(models, key=lambda file: (_LEAST_LOSSY_FIRST.index(losses[file]), -file.size))
    beside = original_beside(best.source) if losses[best] != "none" else None
    if not beside and losses[best] == "quantised":
        raise UsageError(f"No float32 or float16 original lies beside {best.name}. Name one with --reference.")
    return beside or best


class DecoderJudge:
    """Raises UsageError if the original has no tokenizer, or takes inputs that a plain decoder does not."""

    def __init__(self, engine: Engine, options: Options, original: ExportFile, prompts: Prompts) -> None:
        self._folder = find_folder(str(original.source))
        self._original = OriginalLanguageModel(engine, options, original.name, self._folder, prompts)

    def of(self, file: ExportFile, model: Model) -> Callable[[], ExportVerdict]:
        """What judges one export, once it is called. An export with no tokenizer of its own has the original's."""
        try:
            folder = find_folder(str(file.source))
        except UsageError:
            folder = ModelFolder(self._folder.root, model.path or self._folder.model)
        self._original.require_same_vocabulary(folder)
        return partial(self._original.judge, Decoder(folder, model), file.name)
