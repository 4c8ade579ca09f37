"""When a target leaves its usual software adapter, and when it comes back."""

import pytest

from parity.records.jobs import Job, ModelFiles, SessionOptions
from parity.records.results import Adapter, Finding
from parity.targets.software import LAVAPIPE, LAVAPIPE_WITHOUT_SUBGROUPS, SWIFTSHADER, AdapterChoice

ON_LAVAPIPE = Adapter("llvmpipe", software=True)
NO_ROOM = Finding("buffer-limit", "error", "A tensor is too large.")
LARGE = ModelFiles("large", b"")
SMALL = ModelFiles("small", b"")
DECODER = ModelFiles("decoder", b"", contrib_operators=frozenset({"GroupQueryAttention"}), decodes=True)
USERS = SessionOptions(placement=True)
DERIVED = SessionOptions(placement=False)


@pytest.fixture
def choice():
    return AdapterChoice("lavapipe", prepare_lavapipe=lambda: None)


@pytest.mark.parametrize(
    ("model", "options", "pinned", "setup"),
    [
        (LARGE, USERS, set(), SWIFTSHADER),
        (SMALL, DERIVED, set(), SWIFTSHADER),
        (SMALL, USERS, {LARGE.key}, SWIFTSHADER),
        (SMALL, USERS, set(), LAVAPIPE),
    ],
)
def test_a_move_lasts_until_the_users_next_model(choice, model, options, pinned, setup):
    assert choice.move_for(Job(LARGE, {}, USERS), NO_ROOM, ON_LAVAPIPE)
    needs_new_worker = choice.choose_for(model, options, pinned, plays_device=False)
    assert (choice.current, needs_new_worker) == (setup, setup == LAVAPIPE)


def test_nothing_moves_from_a_borrowed_adapter_or_from_kept_tensors(choice):
    with choice.borrowing(LAVAPIPE_WITHOUT_SUBGROUPS):
        assert not choice.move_for(Job(LARGE, {}, USERS), NO_ROOM, ON_LAVAPIPE)
    assert not choice.move_for(Job(LARGE, {}, USERS, {"feed_kept": {"past": "present"}}), NO_ROOM, ON_LAVAPIPE)
    assert choice.is_usual


@pytest.mark.parametrize(("plays_device", "setup"), [(False, LAVAPIPE_WITHOUT_SUBGROUPS), (True, LAVAPIPE)])
def test_a_language_model_leaves_subgroups_unless_a_device_is_played(choice, plays_device, setup):
    choice.choose_for(DECODER, USERS, set(), plays_device=plays_device)
    assert choice.current == setup
