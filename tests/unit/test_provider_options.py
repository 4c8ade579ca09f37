"""What is said of a provider option, by build and release."""

import pytest

from parity import UsageError
from parity.records.jobs import SessionOptions
from parity.targets.ep_options import WEBGPU, Support, as_wanted, support_of, warnings


@pytest.mark.parametrize(
    ("support", "key", "code"),
    [
        (support_of("web", "1.31.1"), "adapterIndex", "ignored-option"),
        (support_of("web", "1.31.1"), "optionOfTomorrow", "unknown-option"),
        (support_of("web", "1.40.0"), "adapterIndex", None),
        (support_of("node", "1.40.0-dev.20280101"), "optionOfTomorrow", None),
        (support_of("web", "unknown"), "optionOfTomorrow", None),
        (support_of("web", "1.40.0"), "preferred_layout", "unknown-option"),
        (Support("native", ["optionOfTomorrow"]), "optionOfTomorrow", None),
        (Support("native", ["optionOfTomorrow"]), "optionOfTomorow", "unknown-option"),
        (Support("native", ["preferredLayout"]), "adapterIndex", "ignored-option"),
    ],
)
def test_a_release_is_said_to_lack_an_option_only_where_that_is_known(support, key, code):
    findings = warnings(SessionOptions(ep_options={key: "1"}), WEBGPU, support)
    assert [each.code for each in findings] == ([code] if code else [])


@pytest.mark.parametrize(
    "options", [{"adapterIndex": "-1"}, {"adapterIndex": "one"}, {"maxStorageBuffersPerShaderStage": "0"}]
)
def test_a_value_that_is_no_count_is_refused(options):
    with pytest.raises(UsageError, match="takes a whole number"):
        as_wanted(options, WEBGPU)
